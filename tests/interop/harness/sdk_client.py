"""A client built on an official SDK, run as a child process from `clients/`.

The process takes one JSON argument with `program`, `era`, `roots`, and either `url` or `command`,
`args` and `env`. It reads one JSON command per line, `{"id", "action", …}`, and runs the commands
concurrently. It prints `{"id", "result"}` or `{"id", "error"}` for each command, and `{"event", …}`
for each SDK callback, in the order in which they occur.

It responds to `roots/list` automatically. An elicitation or sampling request produces an
`input_request` event, and stays pending until the test calls `send_input_response`.
"""

import itertools
import json

from .clients import RpcError
from .paths import NODE_DIRECTORY, SUITE_DIRECTORY, get_python_path
from .process import Process


class SdkClient:
    def __init__(self, client_spec, target, home, roots=()):
        if client_spec.program == "python2":
            command = [get_python_path("sdk2"), SUITE_DIRECTORY / "clients" / "python_client.py"]
        else:
            command = ["node", SUITE_DIRECTORY / "clients" / "typescript_client.mjs"]
        command.append(json.dumps(client_spec._asdict() | target | {"roots": build_roots(roots)}))
        env = {"NODE_PATH": str(NODE_DIRECTORY / "node_modules")}
        self._process = Process(str(client_spec), command, home, env, parse=json.loads)
        self._ids = itertools.count(1)
        self.spec, self.log = client_spec, self._process.log

    def start_action(self, action, **params):
        pending = PendingAction(next(self._ids), self._process.output)
        self._process.send(json.dumps({"id": pending.id, "action": action} | params))
        return pending

    def get_version(self):
        return self.start_action("get_version").wait_for_result()

    def list_tools(self):
        return self.start_action("list_tools").wait_for_result()

    def list_prompts(self):
        return self.start_action("list_prompts").wait_for_result()

    def list_resources(self):
        return self.start_action("list_resources").wait_for_result()

    def list_templates(self):
        return self.start_action("list_templates").wait_for_result()

    def get_prompt(self, name, arguments=None):
        return self.start_action(
            "get_prompt", name=name, arguments=arguments or {}
        ).wait_for_result()

    def read_resource(self, uri):
        return self.start_action("read_resource", uri=uri).wait_for_result()

    def complete(self, ref, name, value, context=None):
        argument = {"name": name, "value": value}
        return self.start_action(
            "complete", ref=ref, argument=argument, context=context or {}
        ).wait_for_result()

    def start_call(self, name, arguments=None, meta=None, progress=False):
        return self.start_action(
            "call_tool", name=name, arguments=arguments or {}, meta=meta, progress=progress
        )

    def call_tool(self, name, arguments=None, meta=None):
        return self.start_call(name, arguments, meta).wait_for_result()

    def send_input_response(self, input_request, result):
        self.start_action(
            "send_input_response", input_request=input_request["index"], result=result
        ).wait_for_result()

    def change_roots(self, directories):
        """Replaces the roots. A legacy client also sends `roots/list_changed`."""
        self.start_action("change_roots", roots=build_roots(directories)).wait_for_result()

    def set_log_level(self, level):
        """Returns the `meta` to pass to later calls: the modern era sets the level per request."""
        if self.spec.era == "modern":
            return {"io.modelcontextprotocol/logLevel": level}
        return self.start_action("set_log_level", level=level).wait_for_result()

    def subscribe(self, uri):
        """Returns the subscription, on which a test can wait for `updated` events."""
        pending = self.start_action("subscribe", uri=uri)
        pending.wait_for_result()
        return pending

    def unsubscribe(self, subscription):
        self.start_action("unsubscribe", subscription=subscription.id).wait_for_result()

    def cancel_call(self, pending):
        self.start_action("cancel_call", call=pending.id).wait_for_result()

    def subscribe_to_tool_changes(self):
        """Sends `subscriptions/listen`. A legacy client is notified without a subscription."""
        if self.spec.era == "modern":
            self.start_action("subscribe_to_tool_changes").wait_for_result()

    def wait_for_events(self, event, count=1):
        """Waits for `count` events of type `event` since the client connected, and returns them."""
        return self._process.output.wait_for_items(
            event, lambda line: line.get("event") == event, count
        )

    def close(self):
        assert self._process.finish() == 0, f"{self.spec} exited with a non-zero status"


def build_roots(directories):
    return [{"uri": directory.as_uri(), "name": directory.name} for directory in directories]


class PendingAction:
    """A command that has been sent to a client process."""

    def __init__(self, id, output):
        self.id, self._output = id, output
        self._start_index = len(output.find_all())

    def wait_for_result(self):
        [response] = self._output.wait_for_items(
            "responses", lambda line: line.get("id") == self.id
        )
        if "error" in response:
            raise RpcError(**response["error"])
        return response["result"]

    def wait_for_events(self, event, count):
        """Waits for `count` events of type `event` since this action started, and returns them."""
        return self._output.wait_for_items(
            event, lambda line: line.get("event") == event, count, self._start_index
        )

    def wait_for_input_request(self, ordinal=1):
        """Waits for input request number `ordinal`, from 1. Fails if the action ends first."""

        def is_request_or_response(line):
            return line.get("event") == "input_request" or line.get("id") == self.id

        line = self._output.wait_for_items(
            "input requests", is_request_or_response, ordinal, self._start_index
        )[ordinal - 1]
        assert "event" in line, f"the call ended without an input request: {line}"
        return line

    def wait_for_progress(self, count):
        """Waits for `count` progress notifications. Returns `(progress, total, message)` tuples."""
        lines = self._output.wait_for_items(
            "progress", lambda line: line.get("call") == self.id, count
        )
        return [(line["progress"], line.get("total"), line.get("message")) for line in lines]
