# Keeps mcp-server-git to one repository. Reviewed at version 2026.10.19.
#
#   mcp-secure-params proxy --bind repo_path=/srv/app -- mcp-server-git

made_for:
  title: One local Git repository
  servers: [mcp-git]

# Every tool takes repo_path, so the pin does the confining.
needs: [repo_path]

only:
  - git_add
  - git_branch
  - git_checkout
  - git_commit
  - git_create_branch
  - git_diff
  - git_diff_staged
  - git_diff_unstaged
  - git_log
  - git_reset
  - git_show
  - git_status

confine:
  # These become words of git's command line, where --output=FILE would write anywhere.
  # The reviewed version refuses a leading dash too, but older ones do not.
  target: &no_option
    fits: {description: It cannot start with a dash., not: {pattern: "^-"}}
  revision: *no_option
  branch_name: *no_option
  base_branch: *no_option
  contains: *no_option
  not_contains: *no_option
  start_timestamp: *no_option
  end_timestamp: *no_option

reviewed:
  - files  # they follow `git add --`, and git refuses a path outside the repository
  - message
  - branch_type
  - context_lines
  - max_count
