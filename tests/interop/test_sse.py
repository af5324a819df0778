"""A server on the old HTTP+SSE transport works, whether it is detected or configured."""

from uuid import uuid4

import pytest

from harness.clients import get_structured_content, get_text
from harness.input_responses import build_accept_response
from harness.upstreams import PythonHttpServer

pytestmark = pytest.mark.client_matrix


@pytest.fixture(scope="module", params=["auto", "sse"])
def deployment(request, create_deployment, tmp_path_factory):
    with (
        PythonHttpServer("sdk1", tmp_path_factory.mktemp("sse"), "sse") as server,
        create_deployment(
            {"servers": {"old": server.config | {"transport": request.param}}}
        ) as deployment,
    ):
        yield deployment


def test_tools_prompts_and_resources_work(client):
    prompt = client.get_prompt("old__chat", {"language": "en", "topic": "tea"})

    assert "old__add" in [tool["name"] for tool in client.list_tools()]
    assert get_structured_content(client.call_tool("old__add", {"a": 40, "b": 2})) == {"total": 42}
    assert prompt["messages"][0]["content"]["text"] == "sdk1_sse talks about tea in en"
    assert (
        client.read_resource("library://sdk1_sse/text")["contents"][0]["text"]
        == "Grüße from sdk1_sse"
    )


def test_elicitation_is_relayed(client):
    call = client.start_call("old__elicit_form", {"message": "Who is coming?"})

    client.send_input_response(
        call.wait_for_input_request(), build_accept_response(name="Ada", seats=2)
    )

    assert get_text(call.wait_for_result()) == "2 for Ada"


def test_progress_and_cancellation_are_relayed(client):
    key = uuid4().hex
    call = client.start_call("old__wait_for_release", {"key": key, "steps": 1}, progress=True)
    assert call.wait_for_progress(1) == [(1, 1, f"{key} 1")]

    client.cancel_call(call)

    assert get_text(client.call_tool("old__get_outcome", {"key": key})) == "cancelled"
