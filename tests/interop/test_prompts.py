"""Every client lists, gets and completes the prompts of a server of either era."""

import pytest

from harness.clients import RpcError
from harness.upstreams import SDK_SERVER_VERSIONS

pytestmark = pytest.mark.client_matrix
for_each_server = pytest.mark.parametrize("server", SDK_SERVER_VERSIONS)


def test_list_has_the_prompts_of_every_server(client):
    prompts = {prompt["name"]: prompt for prompt in client.list_prompts()}

    for server in SDK_SERVER_VERSIONS:
        chat = prompts[f"{server}__chat"]
        assert chat["description"] == "Start a conversation."
        assert [argument["name"] for argument in chat["arguments"]] == ["language", "topic"]
    assert "everything__simple-prompt" in prompts


@for_each_server
def test_prompt_is_rendered_by_its_server(client, server):
    prompt = client.get_prompt(f"{server}__chat", {"language": "de", "topic": "Grüße"})

    content = {"type": "text", "text": f"{server} talks about Grüße in de"}
    assert prompt["messages"] == [{"role": "user", "content": content}]


@for_each_server
def test_argument_completion_uses_its_context(client, server):
    ref = {"type": "ref/prompt", "name": f"{server}__chat"}

    result = client.complete(ref, "topic", "te", {"language": "en"})

    assert result["completion"]["values"] == ["tea", "tennis", server, "chat"]


def test_unknown_prompt_returns_invalid_params(client):
    with pytest.raises(RpcError, match="-32602"):
        client.get_prompt("sdk2_http__unknown")
