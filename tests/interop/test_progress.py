"""Progress and cancellation are relayed between any two eras and transports."""

from uuid import uuid4

import pytest

from harness.clients import SDK_CLIENTS, get_text
from harness.upstreams import SDK_SERVER_VERSIONS


def start_blocking_call(client, server, steps):
    key = uuid4().hex
    return key, client.start_call(
        f"{server}__wait_for_release", {"key": key, "steps": steps}, progress=True
    )


@pytest.mark.parametrize("server", SDK_SERVER_VERSIONS)
def test_progress_arrives_in_order_while_the_call_runs(client, server):
    key, call = start_blocking_call(client, server, steps=5)
    expected = [(step, 5, f"{key} {step}") for step in range(1, 6)]
    assert call.wait_for_progress(5) == expected

    client.call_tool(f"{server}__release_call", {"key": key})

    assert get_text(call.wait_for_result()) == key
    assert call.wait_for_progress(5) == expected


def test_progress_of_server_everything_arrives_in_order(client):
    arguments = {"duration": 0.8, "steps": 4}
    call = client.start_call("everything__trigger-long-running-operation", arguments, progress=True)

    assert "operation completed" in get_text(call.wait_for_result())
    # The last notification arrives with the result, and the SDKs drop progress that they read
    # together with a result. TypeScript SDK 2.x adds a notification with no total if the server
    # requests roots during the call.
    assert [step for step, total, _ in call.wait_for_progress(1) if total] in (
        [1, 2, 3],
        [1, 2, 3, 4],
    )


@pytest.mark.parametrize("server", SDK_SERVER_VERSIONS)
def test_clients_of_a_shared_server_receive_only_their_own_progress(deployment, server):
    clients = [deployment.get_client(client_spec, "http") for client_spec in SDK_CLIENTS]
    calls = [start_blocking_call(client, server, steps=2) for client in clients]

    for key, call in calls:
        assert call.wait_for_progress(2) == [(1, 2, f"{key} 1"), (2, 2, f"{key} 2")]
    for client, (key, call) in zip(clients, calls, strict=True):
        client.call_tool(f"{server}__release_call", {"key": key})
        assert get_text(call.wait_for_result()) == key


@pytest.mark.parametrize("server", SDK_SERVER_VERSIONS)
def test_cancellation_stops_only_the_cancelled_call(client, server):
    cancelled_key, cancelled_call = start_blocking_call(client, server, steps=1)
    other_key, other_call = start_blocking_call(client, server, steps=1)
    cancelled_call.wait_for_progress(1)
    other_call.wait_for_progress(1)

    client.cancel_call(cancelled_call)

    assert (
        get_text(client.call_tool(f"{server}__get_outcome", {"key": cancelled_key})) == "cancelled"
    )
    client.call_tool(f"{server}__release_call", {"key": other_key})
    assert get_text(other_call.wait_for_result()) == other_key
