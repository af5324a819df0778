// A client that is configured with only the gateway's URL. The TypeScript SDK discovers the issuer,
// registers and runs PKCE, and this file acts as the browser. It prints the authorization
// parameters, the tool names and the result of one call.

import { createRequire } from "node:module";

// Unlike `import`, this looks in NODE_PATH, where the pinned packages are.
const require = createRequire(import.meta.url);
const { program, era, url, user, tool } = JSON.parse(process.argv[2]);
const redirectUrl = "http://127.0.0.1:1/callback";

const sdk =
  program === "typescript2"
    ? require("@modelcontextprotocol/client")
    : Object.assign(
        {},
        ...["index", "streamableHttp", "auth"].map((name) =>
          require(`@modelcontextprotocol/sdk/client/${name}.js`),
        ),
      );

const state = {};
const authProvider = {
  redirectUrl,
  clientMetadata: {
    redirect_uris: [redirectUrl],
    token_endpoint_auth_method: "none",
    application_type: "native",
  },
  clientInformation: () => state.client,
  saveClientInformation: (client) => void (state.client = client),
  tokens: () => state.tokens,
  saveTokens: (tokens) => void (state.tokens = tokens),
  codeVerifier: () => state.verifier,
  saveCodeVerifier: (verifier) => void (state.verifier = verifier),
  discoveryState: () => state.discovery,
  saveDiscoveryState: (discovery) => void (state.discovery = discovery),
  redirectToAuthorization: (location) => void (state.authorizationUrl = location),
};

/** Follows redirects with cookies, and returns the query parameters of the callback URL. */
async function followRedirects(location) {
  const cookies = new Map();
  while (!location.href.startsWith(redirectUrl)) {
    const headers = { cookie: [...cookies.values()].join("; ") };
    const response = await fetch(location, { headers, redirect: "manual" });
    if (!response.headers.has("location")) throw new Error(await response.text());
    for (const cookie of response.headers.getSetCookie()) {
      cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
    }
    location = new URL(response.headers.get("location"), location);
  }
  return location.searchParams;
}

function createClient() {
  const versionNegotiation = { mode: era === "modern" ? "auto" : "legacy" };
  return [
    new sdk.Client({ name: program, version: "1.0.0" }, { versionNegotiation }),
    new sdk.StreamableHTTPClientTransport(new URL(url), { authProvider }),
  ];
}

const [unauthenticatedClient, firstTransport] = createClient();
await unauthenticatedClient.connect(firstTransport).catch((error) => {
  if (!state.authorizationUrl) throw error;
});
state.authorizationUrl.searchParams.set("login_hint", user);
const callbackParams = await followRedirects(state.authorizationUrl);
await firstTransport.finishAuth(
  program === "typescript2" ? callbackParams : callbackParams.get("code"),
);

const [client, transport] = createClient();
await client.connect(transport);
console.log(
  JSON.stringify({
    authorizationParams: Object.fromEntries(state.authorizationUrl.searchParams),
    tools: (await client.listTools()).tools.map(({ name }) => name),
    result: await client.callTool(tool),
  }),
);
await client.close();
