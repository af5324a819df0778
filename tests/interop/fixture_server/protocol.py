"""The protocol's names, error codes and JSON-RPC envelopes."""

import json

MODERN_VERSION = "2026-07-28"
LEGACY_VERSIONS = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]

PROTOCOL_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CLIENT_CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
SERVER_INFO_KEY = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION_ID_KEY = "io.modelcontextprotocol/subscriptionId"
TASKS_EXTENSION = "io.modelcontextprotocol/tasks"

LOG_LEVELS = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022


class RpcError(Exception):
    def __init__(self, code, message, data=None):
        super().__init__(message)
        self.body = {"code": code, "message": message}
        if data is not None:
            self.body["data"] = data

    def to_response(self, id=None):
        return {"jsonrpc": "2.0", "error": self.body} | ({} if id is None else {"id": id})


def build_notification(method, params):
    return {"jsonrpc": "2.0", "method": method, "params": params}


def encode_message(message):
    return json.dumps(message, separators=(",", ":")).encode()


def decode_message(data):
    """Parses one JSON-RPC message and validates the types of `id`, `params` and `_meta`."""
    try:
        message = json.loads(data)
    except ValueError:
        raise RpcError(PARSE_ERROR, "the message is not valid JSON") from None
    if not (
        isinstance(message, dict)
        and isinstance(message.get("id"), (str, int, type(None)))
        and (isinstance(message.get("method"), str) or "result" in message or "error" in message)
        and isinstance(message.get("params", {}), dict)
        and isinstance(get_meta(message), dict)
    ):
        raise RpcError(INVALID_REQUEST, "expected a single JSON-RPC message")
    return message


def get_meta(message):
    return message.get("params", {}).get("_meta", {})


def is_request(message):
    return "method" in message and "id" in message


def is_modern(message):
    return PROTOCOL_VERSION_KEY in get_meta(message) or message.get("method") == "server/discover"


def get_field(container, name, expected_type, default=None):
    """Returns `container[name]` after a type check. The field is required if `default` is None."""
    value = container.get(name, default)
    if not isinstance(value, expected_type):
        raise RpcError(INVALID_PARAMS, f"`{name}` is missing or has the wrong type")
    return value


def validate_log_level(name):
    if name not in LOG_LEVELS:
        raise RpcError(INVALID_PARAMS, f"{name!r} is not a log level")
    return name
