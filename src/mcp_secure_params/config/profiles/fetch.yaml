# Keeps mcp-server-fetch to one site, or to one path of it. Reviewed at version 2026.10.24.
#
#   mcp-secure-params proxy --bind site=https://docs.example.com/guide/ -- mcp-server-fetch
#
# The server follows redirects, and no rule sees them: choose a site that does not redirect wherever a URL says.

made_for:
  title: One web site
  servers: [mcp-fetch]

needs: [site]

only: [fetch]

# The prompt fetches its `url` as the tool does, and the same rule judges it.
prompts: [fetch]

confine:
  url: {urls: ["${value:site}"]}

reviewed: [max_length, start_index, raw]
