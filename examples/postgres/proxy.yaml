listen: ${LISTEN:-127.0.0.1:8080}
auth:
  issuer: ${ISSUER}
  audience: https://mcp.example.com
mcpServers:
  orders:
    url: ${ORDERS_URL:-http://127.0.0.1:9000/mcp}
    bind:
      tenant_id: {claim: org_id}
