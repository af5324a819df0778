"""Validates that the headers of a modern HTTP request match its body."""

import base64
import json
import re

from .catalog import TOOLS
from .protocol import HEADER_MISMATCH, PROTOCOL_VERSION_KEY, RpcError, get_field, get_meta

NAME_PARAM_BY_METHOD = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}


def validate_headers(headers, request):
    method, params = request["method"], request.get("params", {})
    validate_header(
        headers, "MCP-Protocol-Version", get_field(get_meta(request), PROTOCOL_VERSION_KEY, str)
    )
    validate_header(headers, "Mcp-Method", method)
    if method in NAME_PARAM_BY_METHOD:
        validate_header(
            headers,
            "Mcp-Name",
            get_field(params, NAME_PARAM_BY_METHOD[method], str),
            decode_header_value,
        )
    if method == "tools/call" and (tool := TOOLS.get(params["name"])):
        arguments = get_field(params, "arguments", dict, {})
        for name, schema in tool.definition["inputSchema"]["properties"].items():
            if "x-mcp-header" in schema:
                value = arguments.get(name)
                text = value if value is None or isinstance(value, str) else json.dumps(value)
                validate_header(
                    headers, f"Mcp-Param-{schema['x-mcp-header']}", text, decode_header_value
                )


def validate_header(headers, name, expected, decode_value=str):
    """If `expected` is None, the header `name` must be absent."""
    try:
        actual = [decode_value(value.strip(" \t")) for value in headers.get_all(name, [])]
    except ValueError:
        raise RpcError(HEADER_MISMATCH, f"{name} has an invalid encoding") from None
    if actual != ([] if expected is None else [expected]):
        raise RpcError(HEADER_MISMATCH, f"{name} is {actual}, but the body has {expected!r}")


def decode_header_value(value):
    if match := re.fullmatch(r"=\?base64\?(.*)\?=", value):
        return base64.b64decode(match[1], validate=True).decode()
    if not re.fullmatch(r"[\t -~]*", value):
        raise ValueError(value)
    return value
