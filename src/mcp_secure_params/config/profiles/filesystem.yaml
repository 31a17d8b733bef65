# Keeps @modelcontextprotocol/server-filesystem to one folder. Reviewed at version 2026.8.31.
#
#   mcp-secure-params proxy --bind root=/srv/acme -- mcp-server-filesystem /srv/acme
#
# The server has a list of allowed folders, but a client's roots replace it. These rules hold whatever the roots are.

made_for:
  title: One local folder
  servers: [secure-filesystem-server]

needs: [root]

# Closed: list_allowed_directories, which names folders outside the root. A relative path starts at the root.
only:
  - create_directory
  - directory_tree  # it and search_files walk folders, and follow no link
  - edit_file
  - get_file_info
  - list_directory
  - list_directory_with_sizes
  - move_file  # a link in a moved folder may point elsewhere afterwards, so each call resolves its paths anew
  - read_file
  - read_media_file
  - read_multiple_files
  - read_text_file
  - search_files
  - write_file

confine:
  path: &inside {under: "${value:root}"}
  paths: *inside
  source: *inside
  destination: *inside

reviewed:
  # These are matched against the names that a walk finds, and are never opened.
  - pattern
  - excludePatterns
  # Text and options.
  - content
  - edits
  - dryRun
  - head
  - tail
  - sortBy

tools:
  write_file:
    confine:
      # The server first writes to PATH.RANDOM.tmp, which for the root itself is outside the root.
      path: {under: "${value:root}", except: ["."]}
