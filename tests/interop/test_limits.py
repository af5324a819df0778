"""A rate limit is reported as a tool error, which every client accepts as a valid response."""

import re

import pytest

from harness.clients import INSPECTOR_CLIENTS, get_error_text, get_structured_content, get_text


@pytest.fixture
def deployment(create_deployment, sdk_servers):
    limit = {"tools": ["tools/add"], "rate": "1/min"}
    with create_deployment(
        {"servers": {"tools": sdk_servers["sdk1_http"]}, "limits": [limit]}
    ) as deployment:
        yield deployment


def exceed_limit(client):
    # After listing, the client knows the output schema of `add`, which the error result does not
    # match.
    client.list_tools()
    assert get_structured_content(client.call_tool("tools__add", {"a": 1, "b": 2})) == {"total": 3}
    return get_error_text(client.call_tool("tools__add", {"a": 1, "b": 2}))


@pytest.mark.client_matrix
def test_rate_limit_error_includes_retry_delay(client):
    assert re.search(r"(?i)(retry|again) (in|after) \d+", exceed_limit(client))
    assert get_text(client.call_tool("tools__to_uppercase", {"text": "unlimited"})) == "UNLIMITED"


# HTTP only: over stdio, each Inspector run starts a new gateway with a full token bucket.
@pytest.mark.full
@pytest.mark.parametrize("client_spec", INSPECTOR_CLIENTS, ids=str)
def test_inspector_shows_rate_limit_error(deployment, client_spec):
    assert "tools__add" in exceed_limit(deployment.get_client(client_spec, "http"))
