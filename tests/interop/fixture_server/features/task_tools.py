"""Tools that become tasks in the modern era, and are ordinary calls in the legacy one."""

from ..catalog import tool
from ..protocol import INTERNAL_ERROR, RpcError, get_field
from .builders import (
    BOOLEAN_SCHEMA,
    NAME_REQUEST,
    STRING_SCHEMA,
    build_elicitation,
    build_error_result,
    build_json_result,
    build_text_result,
)


@tool({"type": "object", "properties": {"seconds": {"type": "number"}, "label": STRING_SCHEMA}})
def slow_compute(context, arguments):
    """Sleeps for `seconds` as a task, and for at most 0.2 s as an ordinary call."""
    seconds = get_field(arguments, "seconds", (int, float), 0)

    def operation(task):
        # The suite passes 60 seconds even when the call is not a task that it can cancel.
        task.sleep(min(seconds, 0.2) if task is context else seconds)
        return build_json_result(arguments)

    return context.run_as_task(operation)


@tool()
def failing_job(context, arguments):
    """Ends in a tool error. A modern client must support tasks."""
    return context.run_as_task(
        lambda _: build_error_result("The job failed, as intended."), required=True
    )


@tool()
def protocol_error_job(context, arguments):
    """Ends in a JSON-RPC error."""

    def operation(_):
        raise RpcError(INTERNAL_ERROR, "the task failed, as intended")

    return context.run_as_task(operation)


@tool(filename=STRING_SCHEMA)
def confirm_delete(context, arguments):
    """Requests confirmation of a simulated file deletion."""
    input_request = build_elicitation(f"Delete {arguments['filename']}?", confirm=BOOLEAN_SCHEMA)
    return context.run_as_task(
        lambda task: build_json_result(task.request_input({"confirm": input_request}))
    )


@tool()
def multi_input(context, arguments):
    """Sends two elicitations in one round trip."""
    input_requests = {
        "user_name": NAME_REQUEST,
        "confirm": build_elicitation("Is that right?", confirm=BOOLEAN_SCHEMA),
    }
    return context.run_as_task(lambda task: build_json_result(task.request_input(input_requests)))


@tool()
def test_tool_with_task(context, arguments):
    """Requests a name before the task starts. A modern client must support tasks."""
    input_response = context.request_input({"user_name": NAME_REQUEST})["user_name"]
    name = input_response.get("content", {}).get("name", "nobody")
    return context.run_as_task(lambda _: build_text_result(f"Done for {name}."), required=True)
