// A stateful server on the TypeScript SDK: `node notebook_server.mjs PORT`.
// Its tool `note` answers with every [tenant, text] that its session has been given.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const inputSchema = { type: "object", properties: { tenant: { type: "string" }, text: { type: "string" } } };
const sessions = new Map();

async function newSession() {
  const notes = [];
  const server = new Server({ name: "notebook", version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler(ListToolsRequestSchema, () => ({ tools: [{ name: "note", inputSchema }] }));
  server.setRequestHandler(CallToolRequestSchema, ({ params }) => {
    notes.push([params.arguments.tenant, params.arguments.text]);
    return { content: [{ type: "text", text: JSON.stringify(notes) }] };
  });
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
    onsessionclosed: (id) => sessions.delete(id),
  });
  await server.connect(transport);
  return transport;
}

createServer(async (request, response) => {
  const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await newSession());
  await transport.handleRequest(request, response);
}).listen(Number(process.argv[2]), "127.0.0.1");
