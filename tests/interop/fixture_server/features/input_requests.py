"""Tools that send input requests and return the client's responses."""

from ..catalog import tool
from .builders import (
    CONFIRM_REQUEST,
    NAME_REQUEST,
    ROOTS_REQUEST,
    SAMPLING_REQUEST,
    STRING_SCHEMA,
    build_elicitation,
    build_json_result,
    build_sampling_request,
    build_text_result,
)

ALL_REQUEST_TYPES = {
    "greeting": SAMPLING_REQUEST,
    "user_name": NAME_REQUEST,
    "client_roots": ROOTS_REQUEST,
}


@tool(prompt=STRING_SCHEMA)
def test_sampling(context, arguments):
    """Sends `prompt` in a sampling request."""
    return build_json_result(
        context.request_input({"reply": build_sampling_request(arguments["prompt"])})
    )


@tool(message=STRING_SCHEMA)
def test_elicitation(context, arguments):
    """Elicits a user name and an email address with `message`."""
    return build_json_result(
        context.request_input(
            {
                "account": build_elicitation(
                    arguments["message"], username=STRING_SCHEMA, email=STRING_SCHEMA
                )
            }
        )
    )


@tool()
def test_missing_capability(context, arguments):
    """Requires the sampling capability."""
    return build_json_result(context.request_input({"greeting": SAMPLING_REQUEST}))


@tool()
def test_streaming_elicitation(context, arguments):
    """Reports progress, then elicits a name."""
    context.send_progress(1, 2)
    return build_json_result(context.request_input({"user_name": NAME_REQUEST}))


@tool()
def test_input_required_result_elicitation(context, arguments):
    """Elicits a name without a `requestState`."""
    return build_json_result(context.request_input({"user_name": NAME_REQUEST}, stateless=True))


@tool()
def test_input_required_result_sampling(context, arguments):
    """Requests sampling without a `requestState`."""
    return build_json_result(
        context.request_input(
            {"capital_question": build_sampling_request("Name France's capital.")}, stateless=True
        )
    )


@tool()
def test_input_required_result_list_roots(context, arguments):
    """Requests the client's roots without a `requestState`."""
    return build_json_result(context.request_input({"client_roots": ROOTS_REQUEST}, stateless=True))


@tool()
def test_input_required_result_request_state(context, arguments):
    """Accepts a confirmation only together with the `requestState` that it issued."""
    context.request_input({"confirm": CONFIRM_REQUEST})
    return build_text_result("state-ok")


@tool()
def test_input_required_result_tampered_state(context, arguments):
    """Elicits a confirmation, and rejects a modified `requestState`."""
    return build_json_result(context.request_input({"confirm": CONFIRM_REQUEST}))


@tool()
def test_input_required_result_multiple_inputs(context, arguments):
    """Sends one input request of each type in one round trip."""
    return build_json_result(context.request_input(ALL_REQUEST_TYPES))


@tool()
def test_input_required_result_multi_round(context, arguments):
    """Elicits a name, and a colour in a second round trip."""
    first_responses = context.request_input({"step1": NAME_REQUEST})
    return build_json_result(
        first_responses
        | context.request_input({"step2": build_elicitation("Pick a colour.", color=STRING_SCHEMA)})
    )


@tool()
def test_input_required_result_capabilities(context, arguments):
    """Sends each input request type that the client declares, and tolerates rejections."""
    input_requests = {
        key: input_request
        for key, input_request in ALL_REQUEST_TYPES.items()
        if context.supports_input_request(input_request)
    }
    return build_json_result(context.request_input(input_requests, optional=True))
