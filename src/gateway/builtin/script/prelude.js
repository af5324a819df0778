// Sets up a script's globals. The file evaluates to a function that takes `sendLine`, which writes a line
// to the gateway, and returns the handler for lines from the gateway.

(sendLine) => {
  const AsyncFunction = (async () => {}).constructor;
  // Number of lines that the engine generates above the body of an AsyncFunction.
  const HEADER_LINE_COUNT = 2;
  const pendingCalls = new Map();
  const unhandledRejections = new Map();
  let code;
  let outcome;
  let callCount = 0;
  let hasPrinted = false;

  // Parses an integer beyond 2^53 as a BigInt, which `toJSON` below serializes without loss.
  function parseJson(text) {
    const reviveBigInt = (_, value, { source }) =>
      typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
    return /[:[,]\s*-?\d{16}/.test(text) ? JSON.parse(text, reviveBigInt) : JSON.parse(text);
  }
  BigInt.prototype.toJSON = function () {
    return JSON.rawJSON(String(this));
  };

  function replaceNonJsonValue(_, item) {
    if (item instanceof Promise) throw new TypeError("A promise was used as a value: `await` is missing.");
    if (item instanceof Map) return Object.fromEntries(item);
    if (item instanceof Set) return [...item];
    return item instanceof Error ? String(item) : item;
  }

  function formatValue(value) {
    if (typeof value === "string" || value instanceof Error) return String(value);
    return JSON.stringify(value, replaceNonJsonValue) ?? String(value);
  }

  // Converts a tool result to the value that the script receives. Throws if the result is an error.
  function unwrapResult({ content = [], structuredContent, isError }) {
    const text = content.map((block) => block.text ?? block.resource?.text ?? "").join("\n");
    if (isError) throw new Error(text || formatValue(structuredContent ?? content));
    if (structuredContent !== undefined && structuredContent !== null) return structuredContent;
    if (content.some((block) => block.type !== "text")) return content;
    try {
      return /^\s*[[{]/.test(text) ? parseJson(text) : text;
    } catch (error) {
      if (error instanceof SyntaxError) return text;
      throw error;
    }
  }

  async function callTool(name, args = {}) {
    const id = callCount + 1;
    sendLine(JSON.stringify({ id, name, arguments: args }, replaceNonJsonValue));
    callCount = id;
    const { result, error } = await new Promise((resolve) => pendingCalls.set(id, resolve));
    if (error) throw new Error(error.data === undefined ? error.message : `${error.message} ${formatValue(error.data)}`);
    return unwrapResult(result);
  }

  function printLine(...values) {
    hasPrinted = true;
    sendLine(JSON.stringify({ log: values.map(formatValue).join(" ") }));
  }

  // If the code is a single expression, the compiled function returns its value.
  function compileScript() {
    try {
      return new AsyncFunction(`return (${code.trimEnd().replace(/;$/, "")}\n)`);
    } catch {
      return new AsyncFunction(code);
    }
  }

  function formatError(error) {
    // The engine throws null when it cannot allocate an error object.
    if (error === null) return "out of memory";
    const line = /<input>:(\d+)/.exec(error?.stack)?.[1] - HEADER_LINE_COUNT;
    const hasHyphenatedName = /^(Reference|Syntax)Error/.test(error?.name) && /\btools\.\w*-/.test(code);
    const hint = hasHyphenatedName ? '\nWrite a name that has a "-" as tools["NAME"](…).' : "";
    return formatValue(error) + (line > 0 ? ` (line ${line})` : "") + hint;
  }

  async function runScript() {
    try {
      let value = await compileScript()();
      // The code may be a function expression, in which case its return value is the result.
      if (typeof value === "function") value = await value();
      outcome = { output: value === undefined ? undefined : formatValue(value) };
    } catch (error) {
      outcome = { failed: true, output: "The script failed: " + formatError(error) };
    }
  }

  // Returns the final message, or undefined while tool calls are pending. Calls that were never awaited
  // run to completion unless the script has failed.
  function getFinalMessage() {
    if (outcome?.failed) return outcome;
    if (pendingCalls.size > 0) return undefined;
    if (unhandledRejections.size > 0) {
      const causes = [...new Set([...unhandledRejections.values()].map(formatError))].join("\n");
      return { failed: true, output: `${unhandledRejections.size} of the script's promises failed, and were not awaited: ${causes}` };
    }
    if (!outcome) return { failed: true, output: "The script waits for something that will never happen." };
    if (outcome.output || hasPrinted) return outcome;
    const description = outcome.output === "" ? "an empty string" : "nothing: a value needs `return`";
    return { output: `The script ran to its end and made ${callCount} tool calls. It returned ${description}.` };
  }

  globalThis.tools = new Proxy({}, {
    get: (_, name) => (typeof name === "string" && name !== "then" ? (args) => callTool(name, args) : undefined),
  });
  globalThis.console = { log: printLine, info: printLine, warn: printLine, error: printLine, debug: printLine };
  globalThis.onrejection = (promise, reason, isHandled) =>
    isHandled ? unhandledRejections.delete(promise) : unhandledRejections.set(promise, reason);

  return (line) => {
    if (line === undefined) {
      const message = getFinalMessage();
      if (message) sendLine(JSON.stringify(message));
    } else if (code === undefined) {
      code = JSON.parse(line);
      runScript();
    } else {
      const reply = parseJson(line);
      pendingCalls.get(reply.id)(reply);
      pendingCalls.delete(reply.id);
    }
  };
};
