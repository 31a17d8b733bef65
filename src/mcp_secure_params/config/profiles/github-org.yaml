# Keeps GitHub's own server, or the archived @modelcontextprotocol/server-github, to one owner's repositories.
# Reviewed at versions 1.10.1 and 2025.4.8.
#
#   mcp-secure-params proxy --bind owner=acme -- github-mcp-server stdio

made_for:
  title: All of one GitHub owner's repositories
  servers: [github-mcp-server]  # both give this name

needs: [owner]

# Closed:
# - Tools that act on an id which is valid across GitHub, whatever `owner` and `repo` say: those for sub-issues, review
#   threads, projects and single notifications.
# - issue_dependency_read, which returns issues of any repository.
# - Gists, which are a user's own.
# - Tools about users, teams, other organizations and stars, and those for all of a user's notifications.
# - ui_get, which serves the server's own forms.
only: [
  # Files, commits and releases.
  create_branch, create_or_update_file, delete_file, get_commit, get_file_blame, get_file_contents, get_latest_release,
  get_release_by_tag, get_repository_tree, get_tag, list_branches, list_commits, list_releases, list_tags, push_files,
  # Issues and labels.
  add_issue_comment, add_issue_comment_reaction, add_issue_reaction, assign_copilot_to_issue,
  assign_copilot_to_issue_with_intent, create_issue, find_duplicate, get_issue, get_label, issue_dependency_write,
  issue_read, issue_write, label_write, list_issue_fields, list_issue_types, list_issues, list_label, set_issue_fields,
  update_issue, update_issue_assignees, update_issue_body, update_issue_labels, update_issue_milestone,
  update_issue_state, update_issue_title, update_issue_type,
  # Pull requests.
  add_comment_to_pending_review, add_pull_request_review_comment, add_pull_request_review_comment_reaction,
  add_reply_to_pull_request_comment, create_pull_request, create_pull_request_review,
  delete_pending_pull_request_review, get_pull_request, get_pull_request_comments, get_pull_request_files,
  get_pull_request_reviews, get_pull_request_status, list_pull_requests, merge_pull_request, pull_request_read,
  pull_request_review_write, request_copilot_review, request_pull_request_reviewers,
  submit_pending_pull_request_review, update_pull_request, update_pull_request_body, update_pull_request_branch,
  update_pull_request_draft_state, update_pull_request_state, update_pull_request_title,
  # Discussions and Actions.
  discussion_comment_write, get_discussion, get_discussion_comments, list_discussion_categories, list_discussions,
  actions_get, actions_list, actions_run_trigger, get_job_logs,
  # Alerts and advisories.
  get_code_quality_finding, get_code_scanning_alert, get_dependabot_alert, get_global_security_advisory,
  get_secret_scanning_alert, list_code_scanning_alerts, list_dependabot_alerts, list_global_security_advisories,
  list_repository_security_advisories, list_secret_scanning_alerts, list_org_repository_security_advisories,
  # Repositories themselves.
  create_repository, delete_repository, fork_repository, list_repository_collaborators,
  manage_repository_notification_subscription, star_repository, unstar_repository,
  # Searches, and who is signed in.
  search_code, search_commits, search_issues, search_pull_requests, search_repositories, get_me,
]

free:
  - get_me
  # Public data.
  - get_global_security_advisory
  - list_global_security_advisories
  # The rule on `query` confines these.
  - search_code
  - search_commits
  - search_issues
  - search_repositories

confine:
  # It goes into a URL's path, where ../other/app would name another owner's.
  repo: &one_name
    fits:
      description: A repository's name, without its owner.
      pattern: ^[A-Za-z0-9_.-]+$
      not: {enum: [".", ".."]}
  related_repo: *one_name

  # These go into a URL's path as they are, where ../../../other/app/contents/x would name another repository.
  path: &stays_inside {subpath: .}
  ghsaId: *stays_inside
  resource_id: *stays_inside
  workflow_id: *stays_inside

  # So do these. GitHub also reads OWNER:BRANCH as a branch of that owner's fork.
  branch: &our_ref
    subpath: .
    fits: {description: 'Without "OWNER:".', not: {pattern: ":"}}
  base: *our_ref
  base_ref: *our_ref
  from_branch: *our_ref
  ref: *our_ref
  sha: *our_ref
  tag: *our_ref
  tree_sha: *our_ref

  # A search covers all that the token can see, so a qualifier is added. Nothing before it may widen or undo it.
  query: &our_search
    # GitHub would search these places as well.
    except: ["*repo:*", "*org:*", "*user:*", "*owner:*", "*enterprise:*"]
    fits:
      description: >-
        The search is already limited to this owner. Use plain words, "whole phrases" and qualifiers.
        No OR, brackets, backslashes, @names or /regular expressions/.
      # An open quote or bracket would take in the qualifier.
      pattern: ^([^"()\\\x00-\x1f]|"[^"()\\\x00-\x1f]*")*$
      not:
        anyOf:
          - pattern: \b[Oo][Rr]\b
          - pattern: (^|[^A-Za-z0-9:])@  # short for user:
          - pattern: '[^ :-]"[^ ]'  # the server removes some quotes, and re""po: would become repo:
          - pattern: (\b[Nn][Oo][Tt]|[-:])[\s"]*$  # these would negate the qualifier, or take it as their value
          - pattern: (^|[^A-Za-z0-9_.*])/  # a regular expression would run on to the qualifier's own slash
    append: " user:${value:owner}"  # it takes an organization too
  q: *our_search

reviewed: [
  # Numbers, which GitHub looks for within the repository.
  alertNumber, commentId, comment_id, discussionNumber, duplicate_of, findingNumber, issue_number, job_id, milestone,
  pullNumber, pull_number, related_issue_number, run_id,
  # These go in a request's body.
  action, allow_symlink_write, assignees, body, color, comments, commitID, commit_id, commit_message, commit_title,
  confidence, content, custom_instructions, description, draft, event, expectedHeadSha, expected_head_sha, files,
  inputs, is_suggestion, issue_fields, issue_type, labels, lastReadAt, line, maintainer_can_modify, merge_method,
  message, name, new_name, rationale, reaction, reviewers, side, startLine, startSide, state, state_reason, subjectType,
  title, type, autoInit, private,
  # Filters and pages, which are encoded in a query string or are GraphQL variables.
  affects, affiliation, after, author, before, category, confidence_threshold, cveId, cwes, detail, direction, ecosystem,
  end_line, failed_only, field_filters, fields, filter, includeReplies, isWithdrawn, minimal_output, modified, order,
  orderBy, page, path_filter, perPage, per_page, published, recursive, resolution, return_content, secret_type,
  severity, since, sort, start_line, tail_lines, tool_name, until, updated, workflow_jobs_filter, workflow_runs_filter,
]

# Any other parameter is taken away, such as threadId, commentNodeID and related_owner.

tools:
  create_pull_request:
    confine: {head: *our_ref}
  list_pull_requests:
    reviewed: [head]  # here it only filters

  # New repositories and forks go to the owner, who must be an organization. The archived server's create_repository
  # cannot be told where, so it stays closed.
  create_repository: &in_the_organization
    bind: {organization: "${value:owner}"}
  fork_repository: *in_the_organization
  list_org_repository_security_advisories:
    bind: {org: "${value:owner}"}

  # Each `method` is a tool of its own, so the reviewed ones are named.
  actions_get:
    confine:
      method:
        one_of: [get_workflow, get_workflow_run, get_workflow_job, download_workflow_run_artifact,
                 get_workflow_run_usage, get_workflow_run_logs_url]
  actions_list:
    confine:
      method: {one_of: [list_workflows, list_workflow_runs, list_workflow_jobs, list_workflow_run_artifacts]}
  actions_run_trigger:
    confine:
      method:
        one_of: [run_workflow, rerun_workflow_run, rerun_failed_jobs, cancel_workflow_run, delete_workflow_run_logs]
  discussion_comment_write:
    confine:
      method: {one_of: [add]}  # the others take the id of any comment on GitHub
  issue_dependency_write:
    confine:
      method: {one_of: [add, remove]}
  issue_read:
    confine:
      method: {one_of: [get, get_comments, get_labels]}  # a parent or a sub-issue may be in any repository
  issue_write:
    confine:
      method: {one_of: [create, update]}
  label_write:
    confine:
      method: {one_of: [create, update, delete]}
  pull_request_read:
    confine:
      method:
        one_of: [get, get_diff, get_status, get_files, get_commits, get_review_comments, get_reviews, get_comments,
                 get_check_runs]
  pull_request_review_write:
    confine:
      method: {one_of: [create, submit_pending, delete_pending]}  # the others take the id of any thread on GitHub
