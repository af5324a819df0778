"""The prompts."""

from ..catalog import prompt
from .builders import (
    IMAGE_BLOCK,
    STRING_SCHEMA,
    build_elicitation,
    build_embedded_resource,
    build_json_result,
    build_text_block,
)


@prompt()
def test_simple_prompt(context, arguments):
    """One line of text."""
    return [build_text_block("Say something short.")]


@prompt("arg1", "arg2")
def test_prompt_with_arguments(context, arguments):
    """Text with both arguments in it."""
    return [build_text_block(f"Compare {arguments['arg1']} with {arguments['arg2']}.")]


@prompt("resourceUri")
def test_prompt_with_embedded_resource(context, arguments):
    """A resource under the given URI, then text."""
    return [build_embedded_resource(arguments["resourceUri"]), build_text_block("Summarise that.")]


@prompt()
def test_prompt_with_image(context, arguments):
    """An image, then text."""
    return [IMAGE_BLOCK, build_text_block("Describe that.")]


@prompt()
def test_input_required_result_prompt(context, arguments):
    """Elicits a subject and returns the input response."""
    return build_json_result(
        context.request_input(
            {"user_context": build_elicitation("Name a subject.", context=STRING_SCHEMA)}
        )
    )["content"]
