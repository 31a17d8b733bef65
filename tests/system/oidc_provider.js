// A real OpenID provider on loopback. Usage: node oidc_provider.js '{"port", "orgs", "scopes", "machine", "seconds"}'
// It prints a JSON line for each registration, token response and revoked grant.
import { generateKeyPairSync } from "node:crypto";
import Provider from "oidc-provider";

const { port, orgs, scopes, machine, seconds } = JSON.parse(process.argv[2]);
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["only for tests"] },
  scopes: ["openid", "offline_access", ...scopes],
  clients: [{ ...machine, grant_types: ["client_credentials"], redirect_uris: [], response_types: [] }],
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  extraTokenClaims: (_, token) => ({ org: orgs[token.accountId ?? token.clientId] }),
  issueRefreshToken: (_, client) => client.grantTypeAllowed("refresh_token"),
  expiresWithSession: () => false,
  features: {
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({
        audience,
        scope: scopes.join(" "),
        accessTokenFormat: "jwt",
        accessTokenTTL: seconds,
      }),
    },
  },
});

const report = (event, details) => console.log(JSON.stringify({ event, ...details }));
provider.on("registration_create.success", () => report("registered"));
provider.on("grant.success", ({ oidc, body }) => report(oidc.params.grant_type, body));
provider.on("grant.revoked", () => report("revoked"));
provider.listen(port, "127.0.0.1");
