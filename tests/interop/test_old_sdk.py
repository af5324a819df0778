"""A server that hangs after `server/discover` can still be listed and called."""

import pytest

from harness import upstreams
from harness.clients import get_text

pytestmark = pytest.mark.full


@pytest.fixture
def deployment(create_deployment):
    """Function-scoped, so that no gateway has the server's era cached."""
    with create_deployment(
        {"servers": {"old": upstreams.build_python_config("sdk-old")}}
    ) as deployment:
        yield deployment


def test_old_python_server_is_listed_and_called(client):
    assert get_text(client.call_tool("old__add", {"a": 40, "b": 2})) == "42"
    assert [tool["name"] for tool in client.list_tools()] == ["old__add"]
