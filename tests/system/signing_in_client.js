// An official TypeScript client that signs in. Usage: node signing_in_client.js '{"sdk": "v1"|"v2", "url", "machine"}'
// Unless it is a machine, it first prints the URL for the user's browser. It then prints what the tool `echo` returns.
import { once } from "node:events";
import { createServer } from "node:http";

const { sdk, url, machine } = JSON.parse(process.argv[2]);
const v1 = sdk === "v1";
const modules = v1
  ? ["index", "streamableHttp", "auth", "auth-extensions"].map((name) => `sdk/client/${name}.js`)
  : ["client"];
const api = Object.assign({}, ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))));

const transport = (authProvider) => new api.StreamableHTTPClientTransport(new URL(url), { authProvider });
const newClient = () => new api.Client({ name: sdk, version: "1" }, v1 ? {} : { versionNegotiation: { mode: "auto" } });

async function signedInUser() {
  const callback = createServer().listen(0, "127.0.0.1");
  await once(callback, "listening");
  const redirectUrl = `http://127.0.0.1:${callback.address().port}/callback`;
  const provider = {
    redirectUrl,
    clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
    redirectToAuthorization: (page) => console.log(page.href),
  };
  for (const name of ["clientInformation", "tokens", "codeVerifier", "discoveryState"]) {
    provider[name] = () => undefined;
    provider[`save${name[0].toUpperCase()}${name.slice(1)}`] = (value) => void (provider[name] = () => value);
  }
  const redirected = once(callback, "request");
  const first = transport(provider);
  await newClient()
    .connect(first)
    .catch((error) => {
      if (!(error instanceof api.UnauthorizedError)) throw error;
    });
  const [request, response] = await redirected;
  response.end();
  callback.close();
  const { searchParams } = new URL(request.url, redirectUrl);
  await first.finishAuth(v1 ? searchParams.get("code") : searchParams);
  return provider;
}

const client = newClient();
await client.connect(transport(machine ? new api.ClientCredentialsProvider(machine) : await signedInUser()));
console.log((await client.callTool({ name: "echo", arguments: {} })).content[0].text);
await client.close();
