// A server on the TypeScript SDK that asks for roots as soon as it is initialized. Its one tool returns them.
// "waits" lists no tools until it has an answer. "gives-up" soon stops waiting, and asks again after a change.
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const waits = process.argv[2] === "waits";
const server = new Server({ name: "impatient", version: "1" }, { capabilities: { tools: {} } });
const ask = (options) => server.listRoots(undefined, options).then(({ roots }) => roots, () => "no answer");
let roots;
const asked = new Promise((resolve) => {
  server.oninitialized = () => resolve((roots = ask(waits ? {} : { timeout: 500 })));
});

if (!waits) server.setNotificationHandler(types.RootsListChangedNotificationSchema, () => void (roots = ask()));
server.setRequestHandler(types.ListToolsRequestSchema, async () => {
  await asked;
  return { tools: [{ name: "roots", inputSchema: { type: "object" } }] };
});
server.setRequestHandler(types.CallToolRequestSchema, async () => ({
  content: [{ type: "text", text: JSON.stringify(await roots) }],
}));
await server.connect(new StdioServerTransport());
