# Keeps @supabase/mcp-server-supabase to one project and its branches. Reviewed at version 0.13.0.
#
#   mcp-secure-params proxy --bind project_id=abcdefghijklmnopqrst -- mcp-server-supabase

made_for:
  title: One Supabase project
  servers: [supabase]

needs: [project_id]

# Closed: list_organizations, get_organization and create_project, which are about the account around the project.
only: [
  # The project itself.
  get_advisors, get_project, get_project_url, get_publishable_keys, list_projects, pause_project, query_logs,
  restore_project,
  # Its database.
  apply_migration, execute_sql, generate_typescript_types, list_extensions, list_migrations, list_tables,
  # Its functions and storage.
  deploy_edge_function, get_edge_function, get_storage_config, list_edge_functions, list_storage_buckets,
  update_storage_config,
  # Its branches. To make one, the model must first confirm the cost.
  confirm_cost, create_branch, delete_branch, get_cost, list_branches, merge_branch, rebase_branch, reset_branch,
  # Supabase's public documentation.
  search_docs,
]

free:
  - search_docs
  - confirm_cost  # only computes a hash
  - get_cost  # its rule below leaves only a constant

confine:
  # The API takes the id of any project's branch here, and also a project's own id.
  branch_id: {one_of: {tool: list_branches, at: branches.id}}

  # This goes into a URL's path, where .. would leave the project's functions.
  function_slug: {fits: {pattern: "^[A-Za-z0-9_-]+$"}}

reviewed: [
  # Each project has a database and logs of its own, so any SQL will do.
  query, schemas, sql,
  # These go in the body or the query string of a request to the project.
  config, entrypoint_path, files, import_map_path, iso_timestamp_end, iso_timestamp_start, migration_version, name,
  verify_jwt,
  # These reach no project.
  amount, confirm_cost_id, graphql_query, recurrence, type, verbose,
]

tools:
  get_project:
    bind: {id: "${value:project_id}"}

  list_projects:
    keep: {each: projects, at: id, is: "${value:project_id}"}

  get_cost:
    # The cost of a project tells of any organization's plan. For a branch, the server ignores the organization.
    confine:
      type: {fits: {const: branch}}
    reviewed: [organization_id]
