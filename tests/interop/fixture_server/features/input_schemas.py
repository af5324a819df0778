"""Tools whose input schemas are under test."""

from ..catalog import tool
from .builders import BOOLEAN_SCHEMA, STRING_SCHEMA, build_json_result

COMPOSED_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {
        "address": {"$anchor": "address", "type": "object", "properties": {"town": STRING_SCHEMA}}
    },
    "properties": {
        "address": {"$ref": "#/$defs/address"},
        "locker": STRING_SCHEMA,
        "urgent": BOOLEAN_SCHEMA,
    },
    "allOf": [{"anyOf": [{"required": ["address"]}, {"required": ["locker"]}]}],
    "if": {"required": ["urgent"]},
    "then": {"required": ["address"]},
    "else": {"maxProperties": 1},
    "additionalProperties": False,
}
HEADER_PARAMS_SCHEMA = {
    "type": "object",
    "properties": {
        "region": STRING_SCHEMA | {"x-mcp-header": "Region"},
        "shard": {"type": "integer", "x-mcp-header": "Shard"},
        "urgent": BOOLEAN_SCHEMA | {"x-mcp-header": "Urgent"},
    },
    "required": ["region"],
}


@tool(COMPOSED_SCHEMA)
def json_schema_2020_12_tool(context, arguments):
    """Returns its arguments, whose schema has references, composition and conditions."""
    return build_json_result(arguments)


@tool(HEADER_PARAMS_SCHEMA)
def test_header_parameters(context, arguments):
    """Returns its arguments, which over modern HTTP must also be sent as headers."""
    return build_json_result(arguments)
