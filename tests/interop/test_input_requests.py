"""Elicitation and sampling work between a client of either era and a server of either era."""

import pytest

from harness.clients import SDK_CLIENTS, get_error_text, get_text
from harness.input_responses import build_accept_response, build_sampling_response
from harness.upstreams import SDK_SERVER_VERSIONS

for_each_server = pytest.mark.parametrize("server", SDK_SERVER_VERSIONS)


@for_each_server
def test_form_elicitation_is_accepted(client, server):
    call = client.start_call(f"{server}__elicit_form", {"message": "Who is coming?"})

    input_request = call.wait_for_input_request()
    assert input_request["method"] == "elicitation/create"
    assert input_request["params"]["message"] == "Who is coming?"
    schema = input_request["params"]["requestedSchema"]
    assert schema["required"] == ["name", "seats"]
    assert schema["properties"]["seats"]["type"] == "integer"
    client.send_input_response(input_request, build_accept_response(name="Zoë", seats=2))

    assert get_text(call.wait_for_result()) == "2 for Zoë"


@for_each_server
@pytest.mark.parametrize("action", ["decline", "cancel"])
@pytest.mark.client_matrix
def test_form_elicitation_is_declined_or_cancelled(client, server, action):
    call = client.start_call(f"{server}__elicit_form", {"message": "Who is coming?"})

    client.send_input_response(call.wait_for_input_request(), {"action": action})

    assert get_text(call.wait_for_result()) == action


@for_each_server
@pytest.mark.client_matrix
def test_url_elicitation_is_relayed(client, server):
    url = "https://login.invalid/start?next=%2Fhome"
    call = client.start_call(f"{server}__elicit_url", {"url": url})

    input_request = call.wait_for_input_request()
    params = input_request["params"]
    assert (params["mode"], params["url"], params["message"]) == ("url", url, "Please sign in")
    assert ("elicitationId" in params) == (client.spec.era == "legacy")
    client.send_input_response(input_request, build_accept_response())

    assert get_text(call.wait_for_result()) == "accept"


@for_each_server
def test_sampling_request_is_relayed(client, server):
    call = client.start_call(f"{server}__sample_model", {"text": "Tea?"})

    input_request = call.wait_for_input_request()
    params = input_request["params"]
    assert input_request["method"] == "sampling/createMessage"
    assert params["messages"] == [{"role": "user", "content": {"type": "text", "text": "Tea?"}}]
    assert (params["maxTokens"], params["systemPrompt"]) == (20, "Be brief")
    client.send_input_response(input_request, build_sampling_response("Yes"))

    assert get_text(call.wait_for_result()) == "test-model: Yes"


@for_each_server
@pytest.mark.client_matrix
def test_second_input_request_uses_the_first_response(client, server):
    call = client.start_call(f"{server}__elicit_then_sample", {"message": "Who is coming?"})

    client.send_input_response(
        call.wait_for_input_request(), build_accept_response(name="Ada", seats=3)
    )
    second = call.wait_for_input_request(2)
    assert second["params"]["messages"][0]["content"]["text"] == "Greet Ada"
    client.send_input_response(second, build_sampling_response("Hello, Ada"))

    assert get_text(call.wait_for_result()) == "Hello, Ada (3)"


@pytest.mark.parametrize(
    "server", [server for server in SDK_SERVER_VERSIONS if server != "sdk1_stdio"]
)
def test_clients_of_a_shared_server_receive_only_their_own_input_requests(deployment, server):
    clients = [deployment.get_client(client_spec, "http") for client_spec in SDK_CLIENTS]
    calls = [
        client.start_call(f"{server}__elicit_form", {"message": str(client.spec)})
        for client in clients
    ]
    input_requests = [call.wait_for_input_request() for call in calls]

    for client, call, input_request in reversed(
        list(zip(clients, calls, input_requests, strict=True))
    ):
        assert input_request["params"]["message"] == str(client.spec)
        client.send_input_response(
            input_request, build_accept_response(name=str(client.spec), seats=1)
        )
        assert get_text(call.wait_for_result()) == f"1 for {client.spec}"


def test_ambiguous_input_request_from_legacy_stdio_server_is_rejected(deployment):
    first, second = (deployment.get_client(client_spec, "http") for client_spec in SDK_CLIENTS[:2])
    first_call = first.start_call("sdk1_stdio__elicit_form", {"message": "First"})
    input_request = first_call.wait_for_input_request()

    rejected_result = second.call_tool("sdk1_stdio__elicit_form", {"message": "Second"})
    first.send_input_response(input_request, build_accept_response(name="Ada", seats=1))

    assert "other calls to this server are in flight" in get_error_text(rejected_result)
    assert get_text(first_call.wait_for_result()) == "1 for Ada"
