listen: ${LISTEN:-127.0.0.1:8080}
auth:
  issuer: ${ISSUER}
  audience: https://mcp.example.com
mcpServers:
  orders:
    command: python
    args: [server.py]
    cwd: .
    bind:
      tenant: {claim: org_id}
