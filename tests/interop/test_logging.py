"""A client of either era receives a server's log messages at or above its requested level."""

from uuid import uuid4

import pytest

from harness.clients import SDK_CLIENTS, get_text
from harness.upstreams import SDK_SERVER_VERSIONS

LEVELS = ["debug", "info", "warning", "error"]

pytestmark = pytest.mark.parametrize("server", SDK_SERVER_VERSIONS)


def emit_logs(client, server, meta):
    key = uuid4().hex
    call = client.start_call(f"{server}__emit_logs", {"key": key}, meta)
    assert get_text(call.wait_for_result()) == key
    return key, call


def wait_for_logs(call, count):
    return [
        (line["level"], line["logger"], line["data"]) for line in call.wait_for_events("log", count)
    ]


@pytest.mark.client_matrix
def test_messages_at_or_above_the_level_arrive_in_order(client, server):
    for level in "warning", "debug", "error":
        key, call = emit_logs(client, server, client.set_log_level(level))

        expected = [(log_level, "emit_logs", key) for log_level in LEVELS[LEVELS.index(level) :]]
        assert wait_for_logs(call, len(expected)) == expected


@pytest.mark.parametrize(
    "client_spec", [sdk for sdk in SDK_CLIENTS if sdk.era == "modern"], ids=str
)
@pytest.mark.client_matrix
def test_modern_call_without_level_receives_no_messages(client, server):
    _, call_without_level = emit_logs(client, server, meta=None)
    key, _ = emit_logs(client, server, client.set_log_level("error"))

    assert wait_for_logs(call_without_level, 1) == [("error", "emit_logs", key)]


def test_clients_of_a_shared_server_have_separate_levels(deployment, server):
    clients = [deployment.get_client(client_spec, "http") for client_spec in SDK_CLIENTS]
    levels = ["error", "debug", "info", "error", "warning"]
    metas = [client.set_log_level(level) for client, level in zip(clients, levels, strict=True)]

    calls = [emit_logs(client, server, meta) for client, meta in zip(clients, metas, strict=True)]

    for level, (key, call) in zip(levels, calls, strict=True):
        expected = [(log_level, "emit_logs", key) for log_level in LEVELS[LEVELS.index(level) :]]
        assert wait_for_logs(call, len(expected)) == expected
