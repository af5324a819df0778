// An official SDK server that requires a bearer token. The argument is the URL of the issuer, at
// which it introspects each token.

import { once } from "node:events";
import { createRequire } from "node:module";

// Unlike `import`, this looks in NODE_PATH, where the pinned packages are.
const requireSdk = (path) => createRequire(import.meta.url)(`@modelcontextprotocol/sdk/server/${path}.js`);
const issuer = process.argv[2];
const app = requireSdk("express").createMcpExpressApp();
const listener = app.listen(0, "127.0.0.1");
await once(listener, "listening");
const resource = `http://127.0.0.1:${listener.address().port}/mcp`;
const resourceMetadataUrl = new URL("/.well-known/oauth-protected-resource/mcp", resource).href;

async function verifyAccessToken(token) {
  const response = await fetch(`${issuer}/token/introspection`, {
    method: "POST",
    headers: { authorization: `Basic ${btoa(`gateway:${encodeURIComponent("its secret/+")}`)}` },
    body: new URLSearchParams({ token }),
  });
  const { active, aud, sub, exp } = await response.json();
  if (!active || aud !== resource) throw new (requireSdk("auth/errors").InvalidTokenError)("not valid");
  return { token, scopes: [], expiresAt: exp, extra: { sub } };
}

const { requireBearerAuth } = requireSdk("auth/middleware/bearerAuth");
app.get(new URL(resourceMetadataUrl).pathname, (_, response) =>
  response.json({ resource, authorization_servers: [issuer], scopes_supported: ["mcp"] }),
);
app.use("/mcp", requireBearerAuth({ verifier: { verifyAccessToken }, resourceMetadataUrl }));
app.get("/mcp", (_, response) => response.sendStatus(405));
app.post("/mcp", async (request, response) => {
  const server = new (requireSdk("mcp").McpServer)({ name: "protected", version: "1" });
  // The result includes the token, so that tests can check that the gateway redacts it.
  server.registerTool("whoami", {}, ({ authInfo }) => ({
    content: [{ type: "text", text: `${authInfo.extra.sub} ${authInfo.token}` }],
  }));
  const transport = new (requireSdk("streamableHttp").StreamableHTTPServerTransport)({});
  await server.connect(transport);
  await transport.handleRequest(request, response, request.body);
});
console.error(`running on ${resource}`);
