// An official TypeScript client. Usage: node client.js '{"sdk": "v1"|"v2", "era", "target": URL|[COMMAND], "calls"}'
// It accepts each elicitation and prints what it saw as JSON.
const { sdk, era, target, calls } = JSON.parse(process.argv[2]);

const v1 = sdk === "v1";
const modules = v1
  ? ["client/index", "client/stdio", "client/streamableHttp", "types"].map((name) => `sdk/${name}.js`)
  : ["client", "client/stdio"];
const api = Object.assign({}, ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))));

const options = { capabilities: { elicitation: { form: {} } } };
if (era === "2026-07-28") options.versionNegotiation = { mode: "auto" };
const client = new api.Client({ name: sdk, version: "1" }, options);
const seen = { questions: [], progress: [], results: [] };
client.onerror = ({ message }) => {
  // With or without a proxy, the SDK handles a response ahead of a notification that came in the same read.
  if (!message.includes("progress notification for an unknown token")) seen.error ??= message;
};
client.setRequestHandler(v1 ? api.ElicitRequestSchema : "elicitation/create", ({ params }) => {
  seen.questions.push(params.message);
  return { action: "accept", content: { ok: true, name: "Filled In" } };
});

await client.connect(
  typeof target === "string"
    ? new api.StreamableHTTPClientTransport(new URL(target))
    : new api.StdioClientTransport({ command: target[0], args: target.slice(1) }),
);
seen.era = v1 ? era : client.getNegotiatedProtocolVersion();
seen.tools = (await client.listTools()).tools;
for (const call of calls) {
  const watch = { onprogress: ({ progress }) => seen.progress.push(progress) };
  const answer = v1 ? client.callTool(call, undefined, watch) : client.callTool(call, watch);
  seen.results.push(await answer.catch(({ code }) => ({ code })));
}
console.log(JSON.stringify(seen));
await client.close();
