# Keeps mcp-atlassian to one Jira project. Reviewed at version 0.23.1.
#
#   mcp-secure-params proxy --bind project_key=ENG -- mcp-atlassian

made_for:
  title: One Jira project
  servers: [Atlassian MCP]

needs: [project_key]

# Closed, with all of Confluence:
# - jira_move_issue takes an issue out of the project.
# - jira_remove_issue_link, jira_get_sprint_issues, jira_update_sprint and jira_add_issues_to_sprint take an id that no
#   tool ties to a project. To read a sprint, search for `sprint = ID`.
# - jira_create_sprint changes a board, which several projects may share.
# - jira_get_project_epic_hierarchy and jira_get_cross_project_dependencies report other projects' issues.
# - jira_get_user_profile, jira_search_fields and jira_get_field_options read the whole site.
# - jira_search_assignable_users refuses an issue_key beside a project_key, and the rules here demand both.
only:
  - jira_add_comment
  - jira_add_watcher
  - jira_add_worklog
  - jira_assign_issue
  - jira_batch_create_issues
  - jira_batch_create_versions
  - jira_batch_get_changelogs
  - jira_create_customer_request
  - jira_create_issue
  - jira_create_issue_link
  - jira_create_remote_issue_link
  - jira_create_version
  - jira_delete_issue
  - jira_download_attachments
  - jira_edit_comment
  - jira_get_agile_boards
  - jira_get_all_projects
  - jira_get_board_issues
  - jira_get_create_fields
  - jira_get_issue
  - jira_get_issue_dates
  - jira_get_issue_development_info
  - jira_get_issue_images
  - jira_get_issue_proforma_forms
  - jira_get_issue_sla
  - jira_get_issue_watchers
  - jira_get_issues_development_info
  - jira_get_link_types
  - jira_get_proforma_form_details
  - jira_get_project_components
  - jira_get_project_fields
  - jira_get_project_issue_types
  - jira_get_project_issues
  - jira_get_project_versions
  - jira_get_queue_issues
  - jira_get_request_type_fields
  - jira_get_request_types
  - jira_get_service_desk_for_project
  - jira_get_service_desk_queues
  - jira_get_sprints_from_board
  - jira_get_transitions
  - jira_get_worklog
  - jira_link_to_epic
  - jira_move_issues_to_backlog
  - jira_remove_watcher
  - jira_search
  - jira_search_projects
  - jira_transition_issue
  - jira_update_issue
  - jira_update_proforma_form_answers
  - jira_update_version

free:
  - jira_get_link_types  # only names, such as "Blocks"
  - jira_batch_create_issues  # its rule below holds each issue to the project

confine:
  # A key's prefix is not enough: an issue that was moved to another project still answers to its old key.
  # So Jira is asked where the issue is.
  issue_key: &our_issue
    fits: &our_key
      description: An issue of this project, by its key.
      type: string
      pattern: "^${value:project_key}-[0-9]+$"
    owned: &in_our_project
      tool: jira_get_issue
      as: issue_key
      with: {fields: project, update_history: false}
      at: project.key
      is: "${value:project_key}"
  epic_key: *our_issue
  inward_issue_key: *our_issue
  outward_issue_key: *our_issue
  issue_keys: &our_issues
    split: ","
    fits: {description: Issues of this project by their keys., items: *our_key}
    owned: *in_our_project
  issue_ids_or_keys: *our_issues

  # These ids are the site's, so each must be among those that the project lists.
  board_id: {one_of: {tool: jira_get_agile_boards, with: {limit: 50}, at: id}}
  version_id: {one_of: {tool: jira_get_project_versions, at: id}}
  service_desk_id: {one_of: {tool: jira_get_service_desk_for_project, at: service_desk.id}}

  # These go into a URL's path, below an issue, project or service desk of ours, where ../ would leave it.
  comment_id: &plain_id
    fits: {pattern: "^[0-9A-Za-z-]+$"}
  form_id: *plain_id
  issue_type_id: *plain_id
  queue_id: *plain_id
  request_type_id: *plain_id

reviewed: [
  # Text that is stored.
  body, comment, components, description, icon_url, link_type, name, relationship, summary, title, url, answers,
  issue_type, transition_id, visibility, comment_visibility, public, archived, released, start_date, release_date,
  started, time_spent, original_estimate, remaining_estimate,
  # The server reads only a name, dates and a description from each.
  versions,
  # People, who are named in a body or a query string.
  account_id, assignee, user_identifier, username, raise_on_behalf_of, request_participants, strict_on_behalf,
  # Filters and options of what is read.
  application_type, board_name, board_type, comment_limit, data_type, expand, include, include_raw_dates,
  include_status_changes, include_status_summary, limit, metrics, name_filter, page_token, properties, query, start_at,
  state, update_history, use_display_names, validate_only, working_hours_only,
]

# Any other parameter is taken away, such as `attachments`, which uploads files from the server's own disk.

tools:
  jira_get_issue:
    confine:
      # Jira gives the summary and status of a parent or a linked issue, whichever project that is in.
      fields: &own_fields
        fits:
          description: Name each field. Not issuelinks, parent or *all.
          pattern: "^[A-Za-z0-9_]+( *, *[A-Za-z0-9_]+)*$"
          not: {pattern: "issuelinks|parent"}

  jira_search:
    # The server sends `(JQL) AND (project = KEY)`, which `a) OR (b` would break out of.
    bind: {projects_filter: "${value:project_key}"}
    confine:
      fields: *own_fields
      jql:
        fits:
          description: Brackets must pair up, at most three deep. No backslash, and no bracket within quotes.
          allOf:
            - &plain_quotes
              pattern: ^([^"'\\]|"[^"()\\]*"|'[^'()\\]*')*$
            - pattern: ^([^()]|\(([^()]|\(([^()]|\([^()]*\))*\))*\))*$

  jira_get_board_issues:
    # A board may show several projects, and here the server adds no filter.
    confine:
      fields: *own_fields
      jql:
        fits:
          description: Put the whole query in brackets, as in (status = Done). No backslash, and no bracket within quotes.
          allOf:
            - *plain_quotes
            - pattern: ^\(([^()]|\(([^()]|\([^()]*\))*\))*\)$
        append: ' AND project = "${value:project_key}"'

  jira_get_all_projects: &only_our_project
    keep: {each: ., at: key, is: "${value:project_key}"}
    reviewed: [include_archived, max_results]
  jira_search_projects: *only_our_project

  jira_batch_get_changelogs:
    reviewed: [fields]

  jira_create_issue:
    confine:
      # Fields come as JSON text, and the server passes on any that Jira knows: `project`, `attachments`, or a custom
      # field that names another project's epic or sprint. To allow a custom field, copy this file and add it here.
      additional_fields: &safe_fields
        json: true
        fits:
          description: >-
            Only summary, description, assignee, priority, labels, components, versions, fixVersions, duedate,
            environment, timetracking, status, resolution, and a parent in this project by its key.
          type: object
          additionalProperties: false
          properties: &field_names
            summary: true
            description: true
            assignee: true
            priority: true
            labels: true
            components: true
            versions: true
            fixVersions: true
            duedate: true
            environment: true
            timetracking: true
            status: true
            resolution: true
            parent: *our_key

  jira_update_issue:
    # By default the server would return every field, links included.
    bind: {return_fields: "summary,description,status,assignee,priority,labels,updated"}
    confine: {fields: *safe_fields, additional_fields: *safe_fields}

  jira_transition_issue:
    confine: {fields: *safe_fields}

  jira_create_customer_request:
    confine: {request_field_values: *safe_fields}

  jira_batch_create_issues:
    confine:
      issues:
        json: true
        fits:
          description: Each issue must be in this project, and have no custom field.
          type: array
          items:
            type: object
            required: [project_key]
            additionalProperties: false
            properties:
              <<: *field_names
              issue_type: true
              project_key: {const: "${value:project_key}"}
