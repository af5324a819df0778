"""A compacted schema accepts and rejects the same values as the server's original schema.

The `jsonschema` package is the reference validator. A schema whose `$schema` was removed must give
the same results in draft 7 and in 2020-12, because clients assume either.
"""

import json
import random

import pytest
from jsonschema import Draft7Validator, Draft202012Validator
from jsonschema.validators import validator_for

from harness import upstreams
from harness.clients import LEGACY_VERSION, SDK_CLIENTS

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
DRAFT_2020 = {"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object"}
STRING_SCHEMA, INTEGER_SCHEMA = (
    {"type": "string", "minLength": 2},
    {"type": "integer", "minimum": 1},
)
TREE_SCHEMA = {
    "type": "object",
    "properties": {"n": INTEGER_SCHEMA, "child": {"$ref": "#/$defs/tree"}},
}


def build_object_schema(schema):
    return {"properties": {"a": schema}, "required": ["a"]}


COMPACTED_SCHEMAS = {
    "plain_7": DRAFT_7 | build_object_schema(STRING_SCHEMA) | {"additionalProperties": False},
    "plain_2020": DRAFT_2020 | build_object_schema({"type": "array", "items": INTEGER_SCHEMA}),
    "unused": DRAFT_2020
    | build_object_schema(STRING_SCHEMA)
    | {"$defs": {"count": INTEGER_SCHEMA}},
    "chained": DRAFT_7
    | build_object_schema({"$ref": "#/definitions/one"})
    | {
        "definitions": {
            "one": {"$ref": "#/definitions/two"},
            "two": INTEGER_SCHEMA,
            "three": STRING_SCHEMA,
        }
    },
    "recursive": DRAFT_2020
    | build_object_schema({"$ref": "#/$defs/tree"})
    | {"$defs": {"tree": TREE_SCHEMA, "word": STRING_SCHEMA}},
    "escaped": DRAFT_2020
    | build_object_schema({"$ref": "#/$defs/a~1b%20c"})
    | {"$defs": {"a/b c": INTEGER_SCHEMA, "word": STRING_SCHEMA}},
    "keywords_as_names": DRAFT_7
    | {"properties": {"$schema": INTEGER_SCHEMA, "$defs": STRING_SCHEMA, "format": STRING_SCHEMA}},
}
UNCHANGED_SCHEMAS = {
    "tuple_7": DRAFT_7
    | build_object_schema({"items": [STRING_SCHEMA, INTEGER_SCHEMA], "additionalItems": False}),
    "tuple_2020": DRAFT_2020
    | build_object_schema({"prefixItems": [STRING_SCHEMA, INTEGER_SCHEMA], "items": False}),
    "dependencies": DRAFT_7
    | {"properties": {"a": STRING_SCHEMA, "b": INTEGER_SCHEMA}, "dependencies": {"a": ["b"]}},
    "beside_a_ref": DRAFT_7
    | build_object_schema({"$ref": "#/definitions/n", "maximum": 1})
    | {"definitions": {"n": INTEGER_SCHEMA}},
    "anchor": DRAFT_2020
    | build_object_schema({"$ref": "#n"})
    | {"$defs": {"count": INTEGER_SCHEMA | {"$anchor": "n"}}},
    "unevaluated": DRAFT_2020
    | {"allOf": [build_object_schema(STRING_SCHEMA)], "unevaluatedProperties": False},
}
SCALARS_BY_TYPE = {
    "string": ["", "a", "word", "https://example.com/", "x" * 300],
    "integer": [-1, 0, 1, 2, 50, 10**6],
    "number": [-0.5, 0.5, 1, 3],
    "boolean": [True, False],
    "null": [None],
}
ARBITRARY_VALUES = [[], {}, *(value for values in SCALARS_BY_TYPE.values() for value in values)]
SAMPLE_COUNT = 150


def generate_value(schema, root, rng, depth=0):
    """Returns a random value that usually, but not always, conforms to `schema`."""
    if not isinstance(schema, dict) or depth > 5 or rng.random() < 0.08:
        return rng.choice(ARBITRARY_VALUES)

    def generate_child(subschema):
        return generate_value(subschema, root, rng, depth + 1)

    if "$ref" in schema:
        definitions = root.get("$defs", {}) | root.get("definitions", {})
        return generate_child(definitions.get(schema["$ref"].rpartition("/")[2], INTEGER_SCHEMA))
    if branches := [
        branch for key in ("anyOf", "oneOf", "allOf") for branch in schema.get(key, [])
    ]:
        return generate_child(rng.choice(branches))
    if "enum" in schema or "const" in schema:
        return rng.choice(schema.get("enum") or [schema.get("const")])
    if "properties" in schema:
        required = schema.get("required") or []
        keys = [
            key for key in schema["properties"] if rng.random() < (0.95 if key in required else 0.4)
        ]
        extra = {"extra": 1} if rng.random() < 0.1 else {}
        return {key: generate_child(schema["properties"][key]) for key in keys} | extra
    if items := schema.get("prefixItems") or schema.get("items"):
        items = [*items, STRING_SCHEMA] if isinstance(items, list) else [items] * 3
        return [generate_child(item) for item in items[: rng.randrange(4)]]
    return rng.choice(SCALARS_BY_TYPE.get(str(schema.get("type")), ARBITRARY_VALUES))


def assert_equivalent(original, listed):
    """Asserts that both schemas validate random values alike, and returns the set of results."""
    # Tool arguments are always an object, even if the schema omits `type`.
    original = {"type": "object"} | original
    rng = random.Random(json.dumps(original))
    values = [generate_value(original, original, rng) for _ in range(SAMPLE_COUNT)]
    expected = list(map(validator_for(original, Draft202012Validator)(original).is_valid, values))
    for default_validator in [Draft7Validator] * ("$schema" in original) + [Draft202012Validator]:
        validator = validator_for(listed, default_validator)(listed)
        assert [
            value
            for value, valid in zip(values, expected, strict=True)
            if validator.is_valid(value) != valid
        ] == []
    return set(expected)


def list_schema_pairs(create_deployment, files):
    """Returns `(name, original input schema, listed input schema)` for each tool in `files`."""
    servers = {file.stem: upstreams.build_replay_config(file) for file in files}
    with create_deployment({"servers": servers}) as deployment:
        listed = deployment.get_client(SDK_CLIENTS[0], "http").list_tools()
    original = [tool for file in files for tool in json.loads(file.read_bytes())["tools"]]
    return [
        (original_tool["name"], original_tool["inputSchema"], listed_tool["inputSchema"])
        for original_tool, listed_tool in zip(original, listed, strict=True)
    ]


def test_edge_case_schemas_stay_equivalent(create_deployment, tmp_path):
    tools = [
        {"name": name, "inputSchema": schema}
        for name, schema in (COMPACTED_SCHEMAS | UNCHANGED_SCHEMAS).items()
    ]
    file = tmp_path / "edge_cases.json"
    file.write_text(json.dumps({"protocolVersion": LEGACY_VERSION, "tools": tools}))

    for name, original, listed in list_schema_pairs(create_deployment, [file]):
        assert (listed != original) == (name in COMPACTED_SCHEMAS), name
        assert assert_equivalent(original, listed) == {True, False}, name


def test_recorded_schemas_stay_equivalent(create_deployment, pytestconfig):
    directory = pytestconfig.getoption("catalogs")
    if directory is None:
        pytest.skip("needs --catalogs DIR")
    schema_pairs = list_schema_pairs(create_deployment, sorted(directory.glob("*.json")))

    outcomes = [
        assert_equivalent(original, listed)
        for _, original, listed in schema_pairs
        if listed != original
    ]

    assert outcomes.count({True, False}) > 0.9 * len(outcomes)
