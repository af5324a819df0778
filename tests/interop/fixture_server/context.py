"""The era-independent interface through which a handler accesses its request."""

import threading
import traceback

from .protocol import (
    INTERNAL_ERROR,
    LOG_LEVELS,
    MISSING_CAPABILITY,
    RpcError,
    build_notification,
    get_meta,
)

CAPABILITY_BY_METHOD = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}


class Cancelled(Exception):
    """Raised inside a handler whose request has been cancelled."""


class Context:
    """Subclasses provide `capabilities`, `log_level`, `resource_not_found_code`, `compute_result`
    and `request_input`.
    """

    def __init__(self, request, sink):
        """`sink` takes outgoing messages, and has `send(message)`, `interrupt()` and `close()`."""
        self.id, self.method = request["id"], request["method"]
        self.params, self.meta = request.get("params", {}), get_meta(request)
        self.sink = sink
        self.cancelled = False
        self.condition = threading.Condition()

    def start(self):
        thread = threading.Thread(target=self.run, daemon=True)
        thread.start()
        return thread

    def run(self):
        try:
            self.send({"jsonrpc": "2.0", "id": self.id, "result": self.compute_result()})
        except RpcError as error:
            self.send(error.to_response(self.id))
        except Cancelled:
            pass
        except Exception as error:
            traceback.print_exc()
            self.send(RpcError(INTERNAL_ERROR, repr(error)).to_response(self.id))
        finally:
            self.sink.close()

    def compute_result(self):
        raise NotImplementedError

    def request_input(self, input_requests, stateless=False, optional=False):
        """Sends `{key: input_request}` to the client and returns the responses by the same keys.

        A modern request's handler restarts on each round trip, so it must have no side effects
        before this call. `stateless` omits `requestState` and supports only one round trip.
        `optional` omits the requests that a legacy client rejects, instead of raising an error.
        """
        raise NotImplementedError

    def run_as_task(self, operation, required=False):
        """Runs `operation(context)`, as a task if the era and the client support tasks."""
        return operation(self)

    def supports_input_request(self, input_request):
        return CAPABILITY_BY_METHOD[input_request["method"]] in self.capabilities

    def require_input_capabilities(self, input_requests):
        missing = {
            CAPABILITY_BY_METHOD[input_request["method"]]: {}
            for input_request in input_requests.values()
            if not self.supports_input_request(input_request)
        }
        if missing:
            raise build_missing_capability_error(missing)

    def send(self, message):
        if not self.cancelled:
            self.sink.send(message)

    def send_progress(self, progress, total):
        if "progressToken" in self.meta:
            params = {
                "progressToken": self.meta["progressToken"],
                "progress": progress,
                "total": total,
            }
            self.send(build_notification("notifications/progress", params))

    def send_log(self, level, data):
        if self.log_level and LOG_LEVELS.index(level) >= LOG_LEVELS.index(self.log_level):
            params = {"level": level, "logger": "fixture", "data": data}
            self.send(build_notification("notifications/message", params))

    def cancel(self):
        with self.condition:
            self.cancelled = True
            self.condition.notify_all()

    def wait_until(self, predicate=lambda: False, timeout=None):
        """Blocks until `predicate()` is true. Code that changes it must notify `condition`."""
        with self.condition:
            self.condition.wait_for(lambda: self.cancelled or predicate(), timeout)
        if self.cancelled:
            raise Cancelled

    def sleep(self, seconds):
        self.wait_until(timeout=seconds)


def build_missing_capability_error(required):
    message = f"the client has not declared: {', '.join(required)}"
    return RpcError(MISSING_CAPABILITY, message, {"requiredCapabilities": required})
