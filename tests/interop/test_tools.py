"""Every client, over both transports, lists and calls the tools of every real server."""

import json

import pytest

from harness.clients import get_error_text, get_structured_content, get_text
from harness.upstreams import SDK_SERVER_VERSIONS


@pytest.mark.client_matrix
def test_client_negotiates_its_preferred_version(any_client):
    assert any_client.get_version() == any_client.spec.version


@pytest.mark.client_matrix
def test_list_has_the_tools_of_every_server(any_client):
    tools = {tool["name"]: tool for tool in any_client.list_tools()}

    for server in SDK_SERVER_VERSIONS:
        add = tools[f"{server}__add"]
        assert add["description"] == "Add two integers."
        assert add["inputSchema"]["required"] == ["a", "b"]
        assert add["outputSchema"]["properties"]["total"]["type"] == "integer"
    assert tools["everything__get-sum"]["title"] == "Get Sum Tool"
    assert tools["files__read_text_file"]["annotations"]["readOnlyHint"] is True
    assert "repo_path" in tools["git__git_log"]["inputSchema"]["properties"]


@pytest.mark.parametrize("server", SDK_SERVER_VERSIONS)
@pytest.mark.client_matrix
def test_python_server_call_succeeds(any_client, server):
    result = any_client.call_tool(f"{server}__add", {"a": 40, "b": 2})

    assert get_structured_content(result) == {"total": 42}
    assert json.loads(get_text(result)) == {"total": 42}


@pytest.mark.parametrize("server", SDK_SERVER_VERSIONS)
def test_server_receives_its_own_protocol_version(client, server):
    assert (
        get_structured_content(client.call_tool(f"{server}__describe_request"))["version"]
        == SDK_SERVER_VERSIONS[server]
    )


@pytest.mark.parametrize("server", SDK_SERVER_VERSIONS)
def test_tool_error_is_relayed(client, server):
    result = client.call_tool(f"{server}__to_uppercase", {"text": "test error", "fail": True})

    assert "TEST ERROR" in get_error_text(result)


def test_server_everything_call_succeeds(any_client):
    result = any_client.call_tool("everything__get-structured-content", {"location": "New York"})

    assert get_structured_content(result) == {
        "temperature": 33,
        "conditions": "Cloudy",
        "humidity": 82,
    }


@pytest.mark.client_matrix
def test_server_filesystem_call_succeeds(any_client, project):
    result = any_client.call_tool("files__read_text_file", {"path": str(project / "note.txt")})

    assert get_text(result) == "Grüße, 世界\n"
    assert get_structured_content(result) == {"content": "Grüße, 世界\n"}


@pytest.mark.client_matrix
def test_server_git_call_succeeds(any_client, project):
    log = get_text(any_client.call_tool("git__git_log", {"repo_path": str(project)}))

    assert "Add a note" in log
    assert "Tester" in log
