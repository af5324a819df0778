"""The modern era: self-contained requests, with input requests in `input_required` results."""

from . import catalog, notifications, request_state, tasks
from .context import Context
from .protocol import (
    CLIENT_CAPABILITIES_KEY,
    INVALID_PARAMS,
    LOG_LEVEL_KEY,
    MODERN_VERSION,
    PROTOCOL_VERSION_KEY,
    SERVER_INFO_KEY,
    SUBSCRIPTION_ID_KEY,
    TASKS_EXTENSION,
    UNSUPPORTED_VERSION,
    RpcError,
    build_notification,
    get_field,
    get_meta,
    validate_log_level,
)

CACHEABLE_METHODS = {
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/read",
}
LIST_FILTERS = {
    f"{kind}ListChanged": notifications.get_list_changed_method(kind)
    for kind in ["tools", "prompts", "resources"]
}


class InputRequired(Exception):
    """Aborts a handler. The client retries the request with the input responses."""

    def __init__(self, input_requests, state):
        self.result = {"resultType": "input_required", "inputRequests": input_requests}
        if state is not None:
            self.result["requestState"] = state


def validate_meta(request):
    """Validates `_meta`. A transport calls this before it constructs a `ModernContext`."""
    meta = get_meta(request)
    version = get_field(meta, PROTOCOL_VERSION_KEY, str)
    get_field(meta, CLIENT_CAPABILITIES_KEY, dict)
    if version != MODERN_VERSION:
        data = {"supported": [MODERN_VERSION], "requested": version}
        raise RpcError(UNSUPPORTED_VERSION, f"unsupported protocol version {version}", data)
    if LOG_LEVEL_KEY in meta:
        validate_log_level(meta[LOG_LEVEL_KEY])


class ModernContext(Context):
    resource_not_found_code = INVALID_PARAMS

    def __init__(self, request, sink):
        super().__init__(request, sink)
        self.capabilities = self.meta[CLIENT_CAPABILITIES_KEY]
        self.log_level = self.meta.get(LOG_LEVEL_KEY)
        self._input_responses, self._has_state = {}, "requestState" in self.params

    def compute_result(self):
        if self._has_state:
            self._input_responses = request_state.verify_state(
                self, get_field(self.params, "requestState", str)
            )
        try:
            result = catalog.dispatch(self, METHODS)
        except InputRequired as input_required:
            return input_required.result
        cache_hints = (
            {"ttlMs": 0, "cacheScope": "public"} if self.method in CACHEABLE_METHODS else {}
        )
        return {"resultType": "complete"} | cache_hints | result

    def request_input(self, input_requests, stateless=False, optional=False):
        self.require_input_capabilities(input_requests)
        received = get_field(self.params, "inputResponses", dict, {})
        if stateless or self._has_state:
            for key in input_requests:
                if key in received and key not in self._input_responses:
                    self._input_responses[key] = get_field(received, key, dict)
        if pending := {
            key: input_request
            for key, input_request in input_requests.items()
            if key not in self._input_responses
        }:
            state = None if stateless else request_state.sign_state(self, self._input_responses)
            raise InputRequired(pending, state)
        return {key: self._input_responses[key] for key in input_requests}

    def run_as_task(self, operation, required=False):
        return (
            tasks.create_task(self, operation)
            if required or tasks.is_supported(self)
            else operation(self)
        )


def discover(_):
    return {
        "supportedVersions": [MODERN_VERSION],
        "capabilities": catalog.CAPABILITIES | {"extensions": {TASKS_EXTENSION: {}}},
        "instructions": catalog.INSTRUCTIONS,
        "_meta": {SERVER_INFO_KEY: catalog.SERVER_INFO},
    }


def listen(context):
    requested = get_field(context.params, "notifications", dict)
    accepted = {name: True for name in LIST_FILTERS if requested.get(name) is True}
    methods = {LIST_FILTERS[name] for name in accepted}
    if uris := get_field(requested, "resourceSubscriptions", list, []):
        accepted["resourceSubscriptions"] = uris

    def send(method, params):
        context.send(
            build_notification(method, params | {"_meta": {SUBSCRIPTION_ID_KEY: context.id}})
        )

    def on_notification(method, params):
        if method in methods or (
            method == notifications.RESOURCE_UPDATED and params["uri"] in uris
        ):
            send(method, params)

    with notifications.lock:
        send("notifications/subscriptions/acknowledged", {"notifications": accepted})
        notifications.add_listener(on_notification)
    try:
        context.wait_until()
    finally:
        notifications.remove_listener(on_notification)


METHODS = {"server/discover": discover, "subscriptions/listen": listen} | tasks.METHODS
