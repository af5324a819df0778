"""Tools whose elicitation schemas use defaults and every enum variant."""

from ..catalog import tool
from .builders import BOOLEAN_SCHEMA, STRING_SCHEMA, build_elicitation, build_json_result


@tool()
def test_elicitation_sep1034_defaults(context, arguments):
    """Shows a form with a default for each type of field."""
    input_request = build_elicitation(
        "Review the default values.",
        name=STRING_SCHEMA | {"default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status=STRING_SCHEMA | {"enum": ["active", "inactive", "pending"], "default": "active"},
        verified=BOOLEAN_SCHEMA | {"default": True},
    )
    return build_json_result(context.request_input({"profile": input_request}))


@tool()
def test_elicitation_sep1330_enums(context, arguments):
    """Shows a form with single and multiple choices, with and without titles."""
    titles = {1: "Red", 2: "Green", 3: "Blue"}
    untitled = STRING_SCHEMA | {"enum": [f"option{n}" for n in titles]}
    titled = [{"const": f"value{n}", "title": title} for n, title in titles.items()]
    input_request = build_elicitation(
        "Make five choices.",
        untitledSingle=untitled,
        titledSingle=STRING_SCHEMA | {"oneOf": titled},
        legacyEnum=STRING_SCHEMA
        | {"enum": [f"opt{n}" for n in titles], "enumNames": [*titles.values()]},
        untitledMulti={"type": "array", "items": untitled},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )
    return build_json_result(context.request_input({"choices": input_request}))
