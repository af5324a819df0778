"""The legacy era: sessions, with input requests sent as server-to-client JSON-RPC requests."""

import itertools

from . import catalog, notifications
from .context import Context
from .protocol import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    LEGACY_VERSIONS,
    RESOURCE_NOT_FOUND,
    RpcError,
    build_notification,
    get_field,
    validate_log_level,
)


class Session:
    def __init__(self, send):
        """`send` delivers notifications that are not associated with a request."""
        self.capabilities = None
        self.log_level = "debug"
        self.subscribed_uris = set()
        self.running_requests, self.pending_input_requests = {}, {}
        self.input_request_ids = itertools.count(1)
        self._send = send

    def send_notification(self, method, params):
        if method != notifications.RESOURCE_UPDATED or params["uri"] in self.subscribed_uris:
            self._send(build_notification(method, params))

    def receive_message(self, message):
        """Handles a notification or the response to an input request."""
        if "method" not in message:
            if context := self.pending_input_requests.pop(message.get("id"), None):
                context.receive_response(message)
        elif message["method"] == "notifications/cancelled":
            id = message.get("params", {}).get("requestId")
            if isinstance(id, (str, int)) and (context := self.running_requests.get(id)):
                context.cancel()

    def close(self):
        notifications.remove_listener(self.send_notification)
        for context in self.running_requests.copy().values():
            context.cancel()


class LegacyContext(Context):
    resource_not_found_code = RESOURCE_NOT_FOUND

    def __init__(self, request, sink, session):
        super().__init__(request, sink)
        self.session = session
        self._responses = {}
        session.running_requests[self.id] = self

    @property
    def capabilities(self):
        return self.session.capabilities

    @property
    def log_level(self):
        return self.session.log_level

    def compute_result(self):
        try:
            if self.capabilities is None and self.method not in ("initialize", "ping"):
                raise RpcError(INVALID_REQUEST, "send `initialize` first")
            return catalog.dispatch(self, METHODS)
        finally:
            self.session.running_requests.pop(self.id, None)

    def request_input(self, input_requests, stateless=False, optional=False):
        self.require_input_capabilities(input_requests)
        ids = {key: next(self.session.input_request_ids) for key in input_requests}
        for key, id in ids.items():
            self.session.pending_input_requests[id] = self
            self.send({"jsonrpc": "2.0", "id": id} | input_requests[key])
        self.wait_until(lambda: all(id in self._responses for id in ids.values()))
        input_responses = {}
        for key, id in ids.items():
            response = self._responses.pop(id)
            if "result" in response:
                input_responses[key] = response["result"]
            elif not optional:
                error = response["error"]
                message = f"the client rejected an input request: {error.get('message')}"
                raise RpcError(error.get("code", INTERNAL_ERROR), message, error.get("data"))
        return input_responses

    def receive_response(self, response):
        with self.condition:
            self._responses[response["id"]] = response
            self.condition.notify_all()


def initialize(context):
    requested_version = get_field(context.params, "protocolVersion", str)
    context.session.capabilities = get_field(context.params, "capabilities", dict)
    notifications.add_listener(context.session.send_notification)
    return {
        "protocolVersion": requested_version
        if requested_version in LEGACY_VERSIONS
        else LEGACY_VERSIONS[0],
        "capabilities": catalog.CAPABILITIES,
        "serverInfo": catalog.SERVER_INFO,
        "instructions": catalog.INSTRUCTIONS,
    }


def set_log_level(context):
    context.session.log_level = validate_log_level(context.params.get("level"))
    return {}


def subscribe(context):
    context.session.subscribed_uris.add(get_field(context.params, "uri", str))
    return {}


def unsubscribe(context):
    context.session.subscribed_uris.discard(get_field(context.params, "uri", str))
    return {}


METHODS = {
    "initialize": initialize,
    "ping": lambda _: {},
    "logging/setLevel": set_log_level,
    "resources/subscribe": subscribe,
    "resources/unsubscribe": unsubscribe,
}
