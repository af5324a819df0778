"""The conformance suite's client under test: a minimal client connected to `trunkline stdio`.

The arguments are the gateway binary and the scenario's URL. It runs `trunkline login` whenever a
response asks for that.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import tomli_w

MAX_LOGINS = 3


class StdioClient:
    def __init__(self, command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.gateway, self.request_ids = subprocess.Popen(command, **pipes), itertools.count()
        capabilities = {"elicitation": {}, "sampling": {}, "roots": {}}
        client_info = {"name": "client", "version": "1"}
        params = {
            "protocolVersion": "2025-11-25",
            "capabilities": capabilities,
            "clientInfo": client_info,
        }
        self.send_request("initialize", **params)
        self.send({"method": "notifications/initialized"})

    def send(self, message):
        print(json.dumps({"jsonrpc": "2.0"} | message), file=self.gateway.stdin, flush=True)

    def send_request(self, method, **params):
        self.send({"id": next(self.request_ids), "method": method, "params": params})
        for message in map(json.loads, self.gateway.stdout):
            if "method" not in message:
                print(method, message, file=sys.stderr)
                return message
            if "id" in message:
                self.send({"id": message["id"], "result": build_input_response(message)})
        raise EOFError

    def exercise_server(self, calls):
        """Makes `calls` (default: every tool), reads every resource and gets every prompt.

        Returns the responses as JSON text.
        """

        def list_items(kind):
            return self.send_request(f"{kind}/list")["result"][kind]

        tools = list_items("tools") or [{"name": "none"}]
        calls = calls or [
            {"name": tool["name"], "arguments": build_arguments(tool)} for tool in tools
        ]
        responses = [self.send_request("tools/call", **call) for call in calls]
        responses += [
            self.send_request("resources/read", uri=item["uri"]) for item in list_items("resources")
        ]
        responses += [
            self.send_request("prompts/get", name=item["name"]) for item in list_items("prompts")
        ]
        return json.dumps(responses)

    def close(self):
        self.gateway.stdin.close()
        self.gateway.wait()


def build_input_response(input_request):
    if input_request["method"] == "roots/list":
        return {"roots": []}
    fields = input_request["params"].get("requestedSchema", {}).get("properties", {})
    return {
        "action": "accept",
        "content": {name: schema.get("default", True) for name, schema in fields.items()},
    }


def build_arguments(tool):
    schema, values = tool.get("inputSchema", {}), {"number": 2, "integer": 2, "boolean": True}
    argument_types = {
        name: schema["properties"][name].get("type") for name in schema.get("required", [])
    }
    return {name: values.get(type_name, "text") for name, type_name in argument_types.items()}


def main(binary, url):
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    oauth = {key: context[key] for key in ("client_id", "client_secret") if key in context}
    if os.environ["MCP_CONFORMANCE_SCENARIO"] == "auth/basic-cimd":
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    home = Path(tempfile.mkdtemp(dir=os.environ["HOME"]))
    (home / "gateway.toml").write_text(
        tomli_w.dumps({"servers": {"s": {"url": url, "prefix": "", "oauth": oauth}}})
    )
    os.environ["BROWSER"] = f"{sys.executable} {__file__}"
    path_options = ["--config", home / "gateway.toml", "--state-dir", home / "state"]
    for login_count in range(MAX_LOGINS + 1):
        client = StdioClient([binary, "stdio", *path_options])
        responses = client.exercise_server(context.get("toolCalls"))
        client.close()
        if "trunkline login s" not in responses or login_count == MAX_LOGINS:
            return
        subprocess.run([binary, "login", "s", *path_options], stdin=subprocess.DEVNULL, check=True)


if len(sys.argv) == 2:
    # Invoked as `$BROWSER`. The suite's issuers redirect to the callback without a login page.
    urllib.request.urlopen(sys.argv[1]).close()
else:
    main(*sys.argv[1:])
