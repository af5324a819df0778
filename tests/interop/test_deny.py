"""A client cannot distinguish a denied tool from a tool that does not exist."""

import pytest

from harness.clients import RpcError


@pytest.mark.client_matrix
def test_denied_tool_is_not_listed(any_client):
    names = [tool["name"] for tool in any_client.list_tools()]

    assert "files__edit_file" in names
    assert "files__write_file" not in names


def test_denied_tool_is_rejected_like_an_unknown_tool(client, project):
    file = project / "forbidden.txt"
    arguments = {"path": str(file), "content": "written"}

    with pytest.raises(RpcError) as denied:
        client.call_tool("files__write_file", arguments)
    with pytest.raises(RpcError) as unknown:
        client.call_tool("files__unknown", arguments)

    assert denied.value.code == unknown.value.code == -32602
    assert denied.value.message == unknown.value.message.replace("unknown", "write_file")
    assert not file.exists()
