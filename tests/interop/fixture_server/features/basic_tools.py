"""Tools without input requests: each content type, errors, progress and logging."""

from ..catalog import tool
from .builders import (
    AUDIO_BLOCK,
    IMAGE_BLOCK,
    STRING_SCHEMA,
    build_embedded_resource,
    build_error_result,
    build_text_block,
    build_text_result,
)

STEP_DELAY_SECONDS = 0.05


@tool()
def test_simple_text(context, arguments):
    """Returns one line of text."""
    return build_text_result("One line of text.")


@tool()
def test_image_content(context, arguments):
    """Returns an image."""
    return {"content": [IMAGE_BLOCK]}


@tool()
def test_audio_content(context, arguments):
    """Returns an audio clip."""
    return {"content": [AUDIO_BLOCK]}


@tool()
def test_embedded_resource(context, arguments):
    """Returns a resource inside its result."""
    return {"content": [build_embedded_resource("test://embedded-resource")]}


@tool()
def test_multiple_content_types(context, arguments):
    """Returns text, an image and a resource together."""
    return {
        "content": [
            build_text_block("Two more blocks follow."),
            IMAGE_BLOCK,
            build_embedded_resource("test://mixed"),
        ]
    }


@tool()
def test_error_handling(context, arguments):
    """Always fails."""
    return build_error_result("Failed, as intended.")


@tool(name=STRING_SCHEMA)
def greet(context, arguments):
    """Greets someone by name."""
    return build_text_result(f"Hello, {arguments['name']}!")


@tool()
def test_tool_with_progress(context, arguments):
    """Reports progress three times."""
    for progress in 0, 50, 100:
        context.send_progress(progress, 100)
        context.sleep(STEP_DELAY_SECONDS)
    return build_text_result("Reached 100.")


@tool()
def test_tool_with_logging(context, arguments):
    """Logs three lines at `info`, with a delay after each."""
    for step in 1, 2, 3:
        context.send_log("info", f"step {step} of 3")
        context.sleep(STEP_DELAY_SECONDS)
    return build_text_result("Took three steps.")


@tool()
def test_logging_tool(context, arguments):
    """Logs one line each at `debug`, `info` and `error`."""
    for level in "debug", "info", "error":
        context.send_log(level, f"a line at {level}")
    return build_text_result("Logged at three levels.")


@tool()
def test_reconnection(context, arguments):
    """Over legacy HTTP, closes its stream and replies on the one that resumes it."""
    context.sink.interrupt()
    context.sleep(STEP_DELAY_SECONDS)
    return build_text_result("Finished.")
