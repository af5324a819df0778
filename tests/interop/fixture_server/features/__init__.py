"""The tools, prompts and resources, under the names that the conformance suite prescribes."""

from . import (
    basic_tools,
    change_tools,
    elicitation_schemas,
    input_requests,
    input_schemas,
    prompts,
    resources,
    task_tools,
)

__all__ = [
    "basic_tools",
    "change_tools",
    "elicitation_schemas",
    "input_requests",
    "input_schemas",
    "prompts",
    "resources",
    "task_tools",
]
