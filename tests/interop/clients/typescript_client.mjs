// The TypeScript SDK's `Client` (1.x or 2.x), run over stdin as `harness/sdk_client.py` describes.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

// Unlike `import`, this looks in NODE_PATH, where the pinned packages are.
const require = createRequire(import.meta.url);
const options = JSON.parse(process.argv[2]);
const clientInfo = { name: options.program, version: "1.0.0" };
const isModern = options.era === "modern";
const capabilities = {
  elicitation: { form: {}, url: {} },
  sampling: {},
  roots: { listChanged: true },
};

function emit(line) {
  console.log(JSON.stringify(line));
}

function createTransport(Http, Stdio) {
  const { url, command, args, env } = options;
  return url ? new Http(new URL(url)) : new Stdio({ command, args, env });
}

function createV1Client() {
  const requireSdk = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
  const client = new (requireSdk("client/index").Client)(clientInfo, { capabilities });
  const transport = createTransport(
    requireSdk("client/streamableHttp").StreamableHTTPClientTransport,
    requireSdk("client/stdio").StdioClientTransport,
  );
  // This SDK exposes the negotiated version only by passing it to the transport.
  let negotiatedVersion;
  const setProtocolVersion = transport.setProtocolVersion?.bind(transport);
  transport.setProtocolVersion = (version) => {
    negotiatedVersion = version;
    setProtocolVersion?.(version);
  };
  const { ServerNotificationSchema, ServerRequestSchema } = requireSdk("types");
  const schemas = [...ServerNotificationSchema.options, ...ServerRequestSchema.options];
  return {
    client,
    transport,
    getHandlerKey: (method) => schemas.find((schema) => schema.shape.method.value === method),
    getVersion: () => negotiatedVersion,
    callTool: (params, requestOptions) => client.callTool(params, undefined, requestOptions),
  };
}

function createV2Client() {
  const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
  const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");
  const mode = isModern ? "auto" : "legacy";
  const client = new Client(clientInfo, { capabilities, versionNegotiation: { mode } });
  return {
    client,
    transport: createTransport(StreamableHTTPClientTransport, StdioClientTransport),
    getHandlerKey: (method) => method,
    getVersion: () => client.getNegotiatedProtocolVersion(),
    callTool: (params, requestOptions) => client.callTool(params, requestOptions),
  };
}

const clientFactories = { typescript1: createV1Client, typescript2: createV2Client };
const { client, transport, getHandlerKey, getVersion, callTool } =
  clientFactories[options.program]();
const calls = new Map();
const subscriptions = new Map();
const responseResolvers = [];
let roots = options.roots;

const actions = {
  get_version: getVersion,
  list_tools: async () => (await client.listTools()).tools,
  list_prompts: async () => (await client.listPrompts()).prompts,
  list_resources: async () => (await client.listResources()).resources,
  list_templates: async () => (await client.listResourceTemplates()).resourceTemplates,
  get_prompt: (command) => client.getPrompt({ name: command.name, arguments: command.arguments }),
  read_resource: ({ uri }) => client.readResource({ uri }),
  complete: ({ ref, argument, context }) =>
    client.complete({ ref, argument, context: { arguments: context } }),
  call_tool(command) {
    calls.set(command.id, new AbortController());
    const { signal } = calls.get(command.id);
    const reportProgress = (progress) => emit({ event: "progress", call: command.id, ...progress });
    return callTool(
      { name: command.name, arguments: command.arguments, _meta: command.meta ?? undefined },
      { signal, onprogress: command.progress ? reportProgress : undefined },
    );
  },
  cancel_call: (command) => calls.get(command.call).abort(),
  async subscribe_to_tool_changes() {
    await client.listen({ toolsListChanged: true });
  },
  async subscribe({ id, uri }) {
    if (isModern) {
      subscriptions.set(id, await client.listen({ resourceSubscriptions: [uri] }));
    } else {
      await client.subscribeResource({ uri });
      subscriptions.set(id, { close: () => client.unsubscribeResource({ uri }) });
    }
  },
  unsubscribe: (command) => subscriptions.get(command.subscription).close(),
  send_input_response: (command) => responseResolvers[command.input_request](command.result),
  async change_roots(command) {
    roots = command.roots;
    if (!isModern) await client.sendRootsListChanged();
  },
  async set_log_level(command) {
    await client.setLoggingLevel(command.level);
  },
};

function waitForInputResponse({ method, params }) {
  emit({ event: "input_request", index: responseResolvers.length, method, params });
  return new Promise((resolve) => responseResolvers.push(resolve));
}

function forwardNotification(method, event) {
  client.setNotificationHandler(getHandlerKey(method), ({ params }) => emit({ event, ...params }));
}

async function runCommand(command) {
  try {
    emit({ id: command.id, result: (await actions[command.action](command)) ?? null });
  } catch (error) {
    emit({ id: command.id, error: { code: error.code ?? null, message: error.message } });
  }
}

client.onerror = (error) => console.error(`the SDK reports: ${error.message}`);
forwardNotification("notifications/tools/list_changed", "tools_changed");
forwardNotification("notifications/resources/updated", "updated");
forwardNotification("notifications/message", "log");
client.setRequestHandler(getHandlerKey("elicitation/create"), waitForInputResponse);
client.setRequestHandler(getHandlerKey("sampling/createMessage"), waitForInputResponse);
client.setRequestHandler(getHandlerKey("roots/list"), () => ({ roots }));
await client.connect(transport);
for await (const line of createInterface({ input: process.stdin })) {
  runCommand(JSON.parse(line));
}
await client.close();
