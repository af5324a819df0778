"""The gateway normalizes definitions that would make an SDK reject a tool list or a result."""

import json

import pytest
from jsonschema import Draft202012Validator

from harness import upstreams
from harness.clients import (
    LEGACY_VERSION,
    MODERN_VERSION,
    RpcError,
    get_structured_content,
    get_text,
)

OBJECT_SCHEMA = {"type": "object"}
NAME_SCHEMA = {"properties": {"name": {"type": "string"}}, "required": ["name"]}
BOOLEAN_PROPERTIES_SCHEMA = OBJECT_SCHEMA | {"properties": {"allowed": True, "forbidden": False}}
ANY_OF_SCHEMA = {
    "anyOf": [NAME_SCHEMA, {"properties": {"id": {"type": "integer"}}, "required": ["id"]}]
}
ROWS_SCHEMA = {
    "type": "array",
    "items": {"$ref": "#/$defs/row"},
    "$defs": {"row": OBJECT_SCHEMA | NAME_SCHEMA},
}

# Maps a tool to its definition, valid arguments and invalid arguments.
INPUT_CASES = {
    "no_type": ({"inputSchema": NAME_SCHEMA}, {"name": "a"}, {"name": 1}),
    "null_description": (
        {"description": None, "inputSchema": OBJECT_SCHEMA | NAME_SCHEMA},
        {"name": "a"},
        {},
    ),
    "boolean_properties": (
        {"inputSchema": BOOLEAN_PROPERTIES_SCHEMA},
        {"allowed": [1]},
        {"forbidden": 1},
    ),
    "root_any_of": ({"inputSchema": ANY_OF_SCHEMA}, {"id": 1}, {"other": 1}),
}
# Maps a tool to its output schema and the structured content that it returns.
OUTPUT_CASES = {
    "boolean_output": (BOOLEAN_PROPERTIES_SCHEMA, {"allowed": 1}),
    "rows": (ROWS_SCHEMA, [{"name": "a"}, {"name": "b"}]),
    "no_rows": (ROWS_SCHEMA, []),
    "invalid_rows": (ROWS_SCHEMA, [{"name": 1}]),
}


def build_catalog(outputs):
    tools = [{"name": name} | definition for name, (definition, _, _) in INPUT_CASES.items()]
    results = {name: {"content": [{"type": "text", "text": name}]} for name in INPUT_CASES}
    for name in outputs:
        schema, content = OUTPUT_CASES[name]
        tools.append({"name": name, "inputSchema": OBJECT_SCHEMA, "outputSchema": schema})
        results[name] = {"content": [], "structuredContent": content}
    return {"tools": tools, "results": results}


# Only the modern revision lets structured content be anything but an object.
CATALOGS = {
    "modern": (MODERN_VERSION, build_catalog(OUTPUT_CASES)),
    "legacy": (LEGACY_VERSION, build_catalog(["boolean_output"])),
}


@pytest.fixture(scope="module")
def deployment(create_deployment, tmp_path_factory):
    directory, servers = tmp_path_factory.mktemp("catalogs"), {}
    for server, (version, content) in CATALOGS.items():
        file = directory / f"{server}.json"
        file.write_text(json.dumps(content | {"protocolVersion": version}))
        servers[server] = upstreams.build_replay_config(file)
    with create_deployment({"servers": servers}) as deployment:
        yield deployment


@pytest.fixture
def tools(client):
    """Listing also gives the SDK the output schemas that it checks results against."""
    return {tool["name"]: tool for tool in client.list_tools()}


def test_every_tool_is_listed(tools):
    assert set(tools) == {
        f"{server}__{tool['name']}"
        for server, (_, content) in CATALOGS.items()
        for tool in content["tools"]
    }


@pytest.mark.parametrize("name", INPUT_CASES)
def test_normalized_input_schema_is_equivalent(client, tools, name):
    _, valid_arguments, invalid_arguments = INPUT_CASES[name]
    for server in CATALOGS:
        schema = tools[f"{server}__{name}"]["inputSchema"]
        assert schema["type"] == "object"
        assert Draft202012Validator(schema).is_valid(valid_arguments)
        assert not Draft202012Validator(schema).is_valid(invalid_arguments)
        assert get_text(client.call_tool(f"{server}__{name}", valid_arguments)) == name


@pytest.mark.usefixtures("tools")
class TestOutputValidation:
    def test_boolean_properties_pass(self, client):
        for server in CATALOGS:
            assert get_structured_content(client.call_tool(f"{server}__boolean_output")) == {
                "allowed": 1
            }

    @pytest.mark.parametrize("name", ["rows", "no_rows"])
    def test_array_passes_and_is_wrapped_for_legacy_clients_only(self, client, name):
        _, rows = OUTPUT_CASES[name]
        expected = rows if client.spec.era == "modern" else {"result": rows}

        assert get_structured_content(client.call_tool(f"modern__{name}")) == expected

    def test_array_that_violates_its_schema_is_rejected(self, client):
        with pytest.raises(RpcError, match=r"(?i)structured content.*string"):
            client.call_tool("modern__invalid_rows")
