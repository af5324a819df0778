"""The gateway reconnects to an HTTP server that restarts on the same port."""

import pytest

from harness.clients import SDK_CLIENTS, get_error_text, get_structured_content, get_text
from harness.upstreams import PythonHttpServer


@pytest.fixture(params=["sdk1", "sdk2"])
def server(request, tmp_path):
    with PythonHttpServer(request.param, tmp_path) as server:
        yield server


@pytest.fixture
def client(create_deployment, server):
    with create_deployment({"servers": {"remote": server.config}}) as deployment:
        client = deployment.get_client(SDK_CLIENTS[0], "http")
        assert get_structured_content(client.call_tool("remote__add", {"a": 1, "b": 1})) == {
            "total": 2
        }
        yield client


def test_first_call_after_restart_succeeds(client, server):
    server.kill()
    server.start()

    assert get_structured_content(client.call_tool("remote__add", {"a": 2, "b": 2})) == {"total": 4}


def test_calls_during_outage_name_the_server_and_later_calls_succeed(client, server):
    pending_call = client.start_call(
        "remote__wait_for_release", {"key": "interrupted", "steps": 1}, progress=True
    )
    pending_call.wait_for_progress(1)

    server.kill()

    assert "`remote`" in get_error_text(pending_call.wait_for_result())
    assert "`remote`" in get_error_text(client.call_tool("remote__add", {"a": 2, "b": 2}))
    server.start()
    assert get_structured_content(client.call_tool("remote__add", {"a": 3, "b": 3})) == {"total": 6}


def test_tool_list_is_refreshed_after_restart(client, server):
    client.subscribe_to_tool_changes()
    client.call_tool("remote__add_tool", {"name": "before"})
    client.wait_for_events("tools_changed", 1)

    server.kill()
    server.start()

    client.wait_for_events("tools_changed", 2)
    assert "remote__before" not in [tool["name"] for tool in client.list_tools()]
    client.call_tool("remote__add_tool", {"name": "after"})
    client.wait_for_events("tools_changed", 3)
    assert get_text(client.call_tool("remote__after")) == "after"
