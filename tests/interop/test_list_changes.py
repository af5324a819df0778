"""A client receives one notification per tool list change, and the next list has the change."""

from uuid import uuid4

import pytest

from harness.clients import RpcError, get_structured_content, get_text
from harness.upstreams import SDK_SERVER_VERSIONS

pytestmark = pytest.mark.client_matrix


def list_tool_names(client):
    return {tool["name"] for tool in client.list_tools()}


class TestConfigReload:
    @pytest.fixture
    def deployment(self, create_deployment, sdk_servers):
        with create_deployment({"servers": {"first": sdk_servers["sdk2_http"]}}) as deployment:
            yield deployment

    def test_added_server_and_new_deny_each_send_one_notification(
        self, deployment, client, sdk_servers
    ):
        first, second = sdk_servers["sdk2_http"], sdk_servers["sdk1_http"]
        client.subscribe_to_tool_changes()
        before = list_tool_names(client)
        assert "first__add" in before

        deployment.write_config(
            {"servers": {"first": first, "second": second | {"allow": ["add"]}}}
        )

        assert len(client.wait_for_events("tools_changed", 1)) == 1
        assert list_tool_names(client) == before | {"second__add"}
        assert get_structured_content(client.call_tool("second__add", {"a": 2, "b": 3})) == {
            "total": 5
        }

        deployment.write_config({"servers": {"first": first | {"deny": ["add"]}}})

        assert len(client.wait_for_events("tools_changed", 2)) == 2
        assert list_tool_names(client) == before - {"first__add"}
        with pytest.raises(RpcError, match="-32602"):
            client.call_tool("first__add", {"a": 2, "b": 3})


class TestChangedServer:
    @pytest.fixture
    def deployment(self, create_deployment, sdk_servers):
        with create_deployment({"servers": sdk_servers}) as deployment:
            yield deployment

    def test_tool_added_by_server_sends_one_notification(self, client):
        for server in SDK_SERVER_VERSIONS:
            client.call_tool(f"{server}__add", {"a": 0, "b": 0})
        client.subscribe_to_tool_changes()
        expected = list_tool_names(client)

        for change_count, server in enumerate(SDK_SERVER_VERSIONS, start=1):
            tool = f"added_{uuid4().hex[:8]}"
            client.call_tool(f"{server}__add_tool", {"name": tool})

            assert len(client.wait_for_events("tools_changed", change_count)) == change_count
            expected.add(f"{server}__{tool}")
            assert list_tool_names(client) == expected
            assert get_text(client.call_tool(f"{server}__{tool}")) == tool
