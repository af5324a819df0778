"""`trunkline stdio --url` connects a stdio client to a remote server or a shared gateway."""

from typing import NamedTuple
from uuid import uuid4

import pytest

from harness.clients import SDK_CLIENTS, get_structured_content, get_text
from harness.input_responses import build_accept_response, build_sampling_response
from harness.sdk_client import SdkClient

pytestmark = pytest.mark.client_matrix


class Bridge(NamedTuple):
    client: SdkClient
    server: str
    prefix: str


@pytest.fixture(scope="module", params=SDK_CLIENTS, ids=str)
def client_spec(request):
    return request.param


@pytest.fixture(scope="module", params=["sdk1_http", "sdk2_http", "serve"])
def bridge(request, create_deployment, sdk_servers, client_spec):
    """A bridge to a server of either era, or to `trunkline serve` with a legacy upstream."""
    with create_deployment({"servers": {"shared": sdk_servers["sdk1_http"]}}) as deployment:
        if request.param == "serve":
            endpoint = deployment.ensure_serving(), "sdk1_http", "shared__"
        else:
            endpoint = sdk_servers[request.param]["url"], request.param, ""
        yield Bridge(
            deployment.connect_client(
                client_spec, deployment.get_stdio_target("--url", endpoint[0])
            ),
            *endpoint[1:],
        )


def test_items_keep_their_upstream_names(bridge):
    client, server, prefix = bridge

    assert client.get_version() == client.spec.version
    assert f"{prefix}add" in [tool["name"] for tool in client.list_tools()]
    assert get_structured_content(client.call_tool(f"{prefix}add", {"a": 40, "b": 2})) == {
        "total": 42
    }
    assert [prompt["name"] for prompt in client.list_prompts()] == [f"{prefix}chat"]
    assert (
        client.read_resource(f"library://{server}/text")["contents"][0]["text"]
        == f"Grüße from {server}"
    )


def test_input_requests_are_relayed(bridge):
    client, _, prefix = bridge
    call = client.start_call(f"{prefix}elicit_then_sample", {"message": "Who is coming?"})

    client.send_input_response(
        call.wait_for_input_request(), build_accept_response(name="Ada", seats=3)
    )
    client.send_input_response(call.wait_for_input_request(2), build_sampling_response("Hello"))

    assert get_text(call.wait_for_result()) == "Hello (3)"


def test_progress_and_cancellation_are_relayed(bridge):
    client, _, prefix = bridge
    key = uuid4().hex
    call = client.start_call(f"{prefix}wait_for_release", {"key": key, "steps": 1}, progress=True)
    assert call.wait_for_progress(1) == [(1, 1, f"{key} 1")]

    client.cancel_call(call)

    assert get_text(client.call_tool(f"{prefix}get_outcome", {"key": key})) == "cancelled"


def test_log_messages_are_relayed(bridge):
    client, _, prefix = bridge

    call = client.start_call(
        f"{prefix}emit_logs", {"key": "remote"}, client.set_log_level("warning")
    )

    assert get_text(call.wait_for_result()) == "remote"
    assert [line["level"] for line in call.wait_for_events("log", 2)] == ["warning", "error"]


def test_subscriber_receives_resource_update(bridge):
    client, server, prefix = bridge
    uri = f"library://{server}/text"
    subscription = client.subscribe(uri)

    assert get_text(client.call_tool(f"{prefix}notify_updated", {"uri": uri})) == uri

    assert [event["uri"] for event in subscription.wait_for_events("updated", 1)] == [uri]
    client.unsubscribe(subscription)
