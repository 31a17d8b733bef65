# Keeps @sentry/mcp-server to one organization. Reviewed at version 0.39.0.
#
#   mcp-secure-params proxy --bind organizationSlug=acme -- sentry-mcp

made_for:
  title: One Sentry organization
  servers: [Sentry MCP]

needs: [organizationSlug]

only: [
  analyze_issue_with_seer, find_organizations, find_projects, get_sentry_resource, search_events, search_issues,
  update_issue,
  # The server's other tools are found and run through these two.
  search_sentry_tools, execute_sentry_tool,
]

free:
  - search_sentry_tools  # reads only the server's own list of tools
  - execute_sentry_tool  # its rules below hold each tool to the organization

# The server escapes each of these, and sends it to a path below the organization.
reviewed: [
  assignedTo, dataset, environment, fields, ignoreCount, ignoreDurationMinutes, ignoreMode, ignoreUserCount,
  ignoreUserWindowMinutes, ignoreWindowMinutes, includeExplanation, instruction, issueId, limit, period, projectSlug,
  projectSlugOrId, query, reason, resourceId, resourceType, sort, status,
]

# Any other parameter is taken away:
# - issueUrl and url name an organization of their own. The model gives the id that is in the URL instead.
# - regionUrl sends the token to another host, where the same slug may be someone else's.

tools:
  find_organizations:
    # The server returns one page, so it is asked for ours.
    bind: {query: "${value:organizationSlug}"}
    keep: {each: organizations, at: slug, is: "${value:organizationSlug}"}

  execute_sentry_tool:
    confine:
      # Closed:
      # - find_organizations, whose result would not be filtered here.
      # - create_uptime_monitor, which has Sentry call any URL.
      # - onboarding_status_update, whose token no tool ties to an organization.
      name:
        one_of: [
          # Issues and events.
          add_issue_note, analyze_issue_with_seer, get_event_attachment, get_event_stacktrace, get_issue_activity,
          get_issue_breadcrumbs, get_issue_details, get_issue_tag_values, get_issue_user_reports, search_events,
          search_issue_events, search_issues, update_issue,
          # Traces, profiles, replays, conversations and snapshots.
          get_agent_conversation_details, get_latest_base_snapshot, get_profile, get_profile_details,
          get_replay_details, get_sentry_resource, get_snapshot, get_snapshot_image, get_span_details,
          get_trace_details, search_agent_conversations,
          # Releases, dashboards, alerts and monitors.
          delete_uptime_monitor, find_alert_rules, find_dashboards, find_monitors, find_releases, find_uptime_monitors,
          get_alert_rule, get_dashboard_details, get_monitor_details, get_release_details, get_uptime_monitor_details,
          update_uptime_monitor,
          # Projects, teams and keys.
          add_team_to_project, create_dsn, create_project, create_team, find_dsns, find_projects, find_teams,
          remove_team_from_project, update_dsn, update_project,
          # Who is signed in, and Sentry's public documentation.
          whoami, get_doc, search_docs,
        ]

      # The schema describes nothing in here, so a pin cannot reach it and the model has to give the slug.
      arguments:
        fits:
          description: >-
            organizationSlug must be the one that find_organizations returns.
            Give ids, and no URL: not url, issueUrl, profileUrl, replayUrl or regionUrl.
          type: object
          properties:
            organizationSlug: {const: "${value:organizationSlug}"}
          propertyNames:
            enum: [
              organizationSlug,
              # Ids, which the server escapes and looks for below the organization.
              appId, attachmentId, conversationId, dashboardIdOrTitle, eventId, imageIdentifier, issueId, keyId,
              monitorSlug, profileId, profilerId, project, projectSlug, projectSlugOrId, releaseVersion, replayId,
              repository, resourceId, resourceType, ruleIdOrName, snapshotId, spanId, tagKey, teamSlug, traceId,
              uptimeMonitorId,
              # Filters, pages and options of what is read.
              branch, checkInLimit, checkLimit, compareAgainstPeriod, cursor, dataset, end, environment, fields,
              focusOnUserCode, imageResolution, includeComments, includeCommits, includeDeploys, includeExplanation,
              includeHealth, includeStats, kind, limit, maxHotPaths, owner, period, query, rollupSeconds,
              showUnmodified, sort, start, thread, titleQuery, transactionName,
              # What is stored.
              assignedTo, body, browserSdkVersion, disableRateLimit, downtimeThreshold, headers, ignoreCount,
              ignoreDurationMinutes, ignoreMode, ignoreUserCount, ignoreUserWindowMinutes, ignoreWindowMinutes,
              instruction, intervalSeconds, isActive, loaderHasDebug, loaderHasFeedback, loaderHasLogsAndMetrics,
              loaderHasPerformance, loaderHasReplay, method, name, platform, rateLimitCount, rateLimitWindow, reason,
              recoveryThreshold, responseCaptureEnabled, slug, status, text, timeoutMs, traceSampling,
              # The documentation. The server holds `path` to Sentry's own sites.
              guide, maxResults, path,
            ]
