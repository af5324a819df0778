"""The registry of tools, prompts and resources, and the methods that both eras share."""

import re
from typing import NamedTuple

from .protocol import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError, get_field

SERVER_INFO = {"name": "trunkline-fixture", "version": "1.0.0"}
INSTRUCTIONS = "Everything here exists for the MCP conformance suite."
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}


class RegistryEntry(NamedTuple):
    definition: dict
    function: object


TOOLS, PROMPTS, RESOURCES, TEMPLATES = {}, {}, {}, {}


def register(registry, key, definition):
    """Returns a decorator that adds a function to `registry`, indexed by the definition's `key`.

    The function's name and docstring are the default `name` and `description`.
    """

    def decorate(function):
        full_definition = {"name": function.__name__, "description": function.__doc__} | definition
        registry[full_definition[key]] = RegistryEntry(full_definition, function)
        return function

    return decorate


def tool(schema=None, /, **required):
    """Registers `function(context, arguments)` as a tool.

    Pass either the complete input `schema`, or one schema per required argument.
    """
    schema = schema or {"type": "object", "properties": required, "required": list(required)}
    return register(TOOLS, "name", {"inputSchema": schema})


def prompt(*required):
    """Registers `function(context, arguments)`, which returns a content block for each message."""
    arguments = [{"name": name, "required": True} for name in required]
    return register(PROMPTS, "name", {"arguments": arguments})


def resource(uri, mime_type):
    """Registers `function(context, **variables)`, which returns `{"text": …}` or `{"blob": …}`."""
    registry, key = (TEMPLATES, "uriTemplate") if "{" in uri else (RESOURCES, "uri")
    return register(registry, key, {key: uri, "mimeType": mime_type})


def build_list_handler(name, registry):
    return lambda _: {name: [entry.definition for entry in registry.copy().values()]}


def find_entry(registry, kind, params):
    name = get_field(params, "name", str)
    if entry := registry.get(name):
        return entry
    raise RpcError(INVALID_PARAMS, f"unknown {kind} `{name}`")


def call_tool(context):
    entry = find_entry(TOOLS, "tool", context.params)
    arguments = get_field(context.params, "arguments", dict, {})
    for name in entry.definition["inputSchema"].get("required", []):
        if name not in arguments:
            return {"content": [{"type": "text", "text": f"`{name}` is missing"}], "isError": True}
    return entry.function(context, arguments)


def get_prompt(context):
    entry = find_entry(PROMPTS, "prompt", context.params)
    arguments = get_field(context.params, "arguments", dict, {})
    for argument in entry.definition["arguments"]:
        get_field(arguments, argument["name"], str)
    blocks = entry.function(context, arguments)
    return {"messages": [{"role": "user", "content": block} for block in blocks]}


def read_resource(context):
    uri = get_field(context.params, "uri", str)
    for template, entry in (RESOURCES | TEMPLATES).items():
        pattern = re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(template))
        if match := re.fullmatch(pattern, uri):
            body = entry.function(context, **match.groupdict())
            return {"contents": [{"uri": uri, "mimeType": entry.definition["mimeType"]} | body]}
    raise RpcError(context.resource_not_found_code, "unknown resource", {"uri": uri})


def complete_argument(context):
    reference = get_field(context.params, "ref", dict)
    if reference.get("type") == "ref/prompt":
        find_entry(PROMPTS, "prompt", reference)
    elif get_field(reference, "uri", str) not in RESOURCES | TEMPLATES:
        raise RpcError(INVALID_PARAMS, "unknown resource template")
    prefix = get_field(get_field(context.params, "argument", dict), "value", str)
    values = [
        candidate
        for candidate in ["123", "test", "testing", "trunk"]
        if candidate.startswith(prefix)
    ]
    return {"completion": {"values": values, "total": len(values), "hasMore": False}}


METHODS = {
    "tools/list": build_list_handler("tools", TOOLS),
    "tools/call": call_tool,
    "prompts/list": build_list_handler("prompts", PROMPTS),
    "prompts/get": get_prompt,
    "resources/list": build_list_handler("resources", RESOURCES),
    "resources/templates/list": build_list_handler("resourceTemplates", TEMPLATES),
    "resources/read": read_resource,
    "completion/complete": complete_argument,
}


def dispatch(context, era_methods):
    if method := era_methods.get(context.method) or METHODS.get(context.method):
        return method(context)
    raise RpcError(METHOD_NOT_FOUND, f"unknown method `{context.method}`")
