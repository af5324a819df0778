"""The Inspector CLI as a client. Each method starts a new process and a new connection."""

import json

from .clients import RpcError
from .event_buffer import EventBuffer
from .process import Process

TOOL_ERROR_STATUS = 5


class Inspector:
    def __init__(self, client_spec, target, home):
        self.spec, self.log, self._home = client_spec, EventBuffer(str(client_spec)), home
        if "url" in target:
            self._target = [target["url"]]
        else:
            self._target = [target["command"], *target["args"]]
            for name, value in target["env"].items():
                self._target += ["-e", f"{name}={value}"]

    def get_version(self):
        return self._run_method("initialize")["protocolVersion"]

    def list_tools(self):
        return self._run_method("tools/list")["tools"]

    def call_tool(self, name, arguments=None):
        arguments = json.dumps(arguments or {})
        return self._run_method("tools/call", "--tool-name", name, "--tool-args-json", arguments)

    def close(self):
        """Does nothing: no process runs between method calls."""

    def _run_method(self, method, *options):
        command = ["mcp-inspector", "--cli", *self._target, "--method", method, *options]
        command += ["--protocol-era", self.spec.era, "--format", "json"]
        process = Process(str(self.spec), command, self._home)
        status = process.finish()
        for line in process.log.find_all():
            self.log.append(line)
        output = process.output.find_all()
        if status not in (0, TOOL_ERROR_STATUS) or not output:
            raise RpcError(None, "\n".join(process.log.find_all()))
        return json.loads("\n".join(output))["result"]
