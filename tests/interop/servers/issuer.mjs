// An OpenID provider on loopback. The arguments are the access token format (jwt or opaque) and the
// token TTL in seconds. It signs in the user named by `login_hint` or by its login form, as a
// member of the group with the same name. It logs each issued token to stderr.

import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";

// Unlike `import`, this looks in NODE_PATH, where the pinned packages are.
const { default: Provider } = createRequire(import.meta.url)("oidc-provider");

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(issuer, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["only for this test"] },
  scopes: ["openid", "offline_access", "mcp"],
  clients: [
    {
      client_id: "gateway",
      client_secret: "its secret/+",
      // A native client's loopback redirect URI may use any port.
      application_type: "native",
      redirect_uris: ["http://127.0.0.1/oauth/callback"],
    },
  ],
  pkce: { required: () => true },
  rotateRefreshToken: true,
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  extraTokenClaims: (_, token) => ({ groups: [token.accountId] }),
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    revocation: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    resourceIndicators: {
      enabled: true,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({
        audience,
        scope: "mcp",
        accessTokenFormat: process.argv[2],
        accessTokenTTL: Number(process.argv[3] ?? 3600),
      }),
    },
  },
});

async function signIn(request, response) {
  const { params, session } = await provider.interactionDetails(request, response);
  const submittedUser = new URL(request.url, issuer).searchParams.get("user");
  const accountId = params.login_hint ?? session?.accountId ?? submittedUser;
  if (!accountId) {
    response.setHeader("content-type", "text/html");
    return response.end('<form><input name="user" autofocus></form>');
  }
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, params.scope);
  await provider.interactionFinished(request, response, {
    login: { accountId },
    consent: { grantId: await grant.save() },
  });
}

provider.on("grant.success", ({ oidc, body }) =>
  console.error(`issued ${oidc.params.grant_type} ${body.access_token} ${body.refresh_token}`),
);

const handleProviderRequest = provider.callback();
server.on("request", (request, response) =>
  (request.url.startsWith("/interaction/") ? signIn : handleProviderRequest)(request, response),
);
console.error(`running on ${issuer}`);
