"""Tools that change a list or a resource and send the notification for it.

Each list change replaces one entry with a newly named one. A list therefore never returns to an
earlier state, even if a gateway fetches only some of its states.
"""

from collections import Counter

from .. import notifications
from ..catalog import PROMPTS, RESOURCES, TOOLS, register, resource, tool
from .builders import build_text_block, build_text_result

WATCHED_URI = "test://watched-resource"

_change_counts = Counter()


def replace_entry(kind, registry, key, pattern, definition, function):
    with notifications.lock:
        registry.pop(pattern.format(_change_counts[kind]), None)
        _change_counts[kind] += 1
        name = pattern.format(_change_counts[kind])
        identity = {"name": name, key: name, "description": "Exists until the next change."}
        register(registry, key, identity | definition)(function)
        notifications.publish(notifications.get_list_changed_method(kind))
    return build_text_result(name)


@tool()
def test_trigger_tool_change(context, arguments):
    """Changes the list of tools, and returns the new one's name."""
    definition = {"inputSchema": {"type": "object", "properties": {}}}
    return replace_entry(
        "tools", TOOLS, "name", "tool_{}", definition, lambda *_: build_text_result("New.")
    )


@tool()
def test_trigger_prompt_change(context, arguments):
    """Changes the list of prompts, and returns the new one's name."""
    definition = {"arguments": []}
    return replace_entry(
        "prompts", PROMPTS, "name", "prompt_{}", definition, lambda *_: [build_text_block("New.")]
    )


@tool()
def test_trigger_resource_change(context, arguments):
    """Changes the list of resources, and returns the new one's URI."""
    definition, body = {"mimeType": "text/plain"}, {"text": "New."}
    return replace_entry(
        "resources", RESOURCES, "uri", "test://added/{}", definition, lambda _: body
    )


@tool()
def test_trigger_resource_update(context, arguments):
    """Updates the watched resource, and returns its URI."""
    with notifications.lock:
        _change_counts[WATCHED_URI] += 1
        notifications.publish(notifications.RESOURCE_UPDATED, uri=WATCHED_URI)
    return build_text_result(WATCHED_URI)


@resource(WATCHED_URI, "text/plain")
def read_watched_resource(context):
    """The number of updates to this resource."""
    return {"text": str(_change_counts[WATCHED_URI])}
