"""A client's trace propagates through the gateway to the server, and contains no payload."""

import secrets

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from harness.clients import RpcError, get_error_text, get_structured_content, get_text
from harness.collector import Collector, get_attributes
from harness.upstreams import SDK_SERVER_VERSIONS

pytestmark = pytest.mark.client_matrix

PIPE_ATTRIBUTES = {"network.transport": "pipe"}
HTTP_ATTRIBUTES = {
    "network.transport": "tcp",
    "network.protocol.name": "http",
    "network.protocol.version": "1.1",
}


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def deployment(create_deployment, sdk_servers, collector):
    config = {"servers": sdk_servers, "telemetry": {"otlp_endpoint": collector.url}}
    with create_deployment(config, env={"OTEL_BSP_SCHEDULE_DELAY": "20"}) as deployment:
        deployment.ensure_serving()
        yield deployment


class Trace:
    """The trace context of a span in the client."""

    def __init__(self, collector):
        self.id, self.span_id = secrets.token_hex(16), secrets.token_hex(8)
        self.meta = {"traceparent": f"00-{self.id}-{self.span_id}-01"}
        self._collector = collector

    def wait_for_spans(self, *kinds):
        spans = sorted(
            self._collector.wait_for_trace(self.id, len(kinds)), key=lambda span: span.kind
        )
        assert tuple(span.kind for span in spans) == kinds
        return spans

    def wait_for_both_spans(self):
        return self.wait_for_spans(Span.SPAN_KIND_SERVER, Span.SPAN_KIND_CLIENT)


@pytest.fixture
def trace(collector):
    return Trace(collector)


def assert_describes_call(span, tool, version, network):
    expected = network | {
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "mcp.protocol.version": version,
    }
    attributes = get_attributes(span)
    assert span.name == f"tools/call {tool}"
    assert {key: attributes.get(key) for key in expected} == expected
    assert isinstance(attributes["jsonrpc.request.id"], str)
    assert "error.type" not in attributes
    assert span.status.code != Status.STATUS_CODE_ERROR


@pytest.mark.parametrize("server", SDK_SERVER_VERSIONS)
def test_trace_propagates_from_client_to_server(client, trace, server):
    request_info = get_structured_content(
        client.call_tool(f"{server}__describe_request", meta=trace.meta)
    )

    server_span, client_span = trace.wait_for_both_spans()
    assert server_span.parent_span_id.hex() == trace.span_id
    assert client_span.parent_span_id == server_span.span_id
    assert request_info["traceparent"] == f"00-{trace.id}-{client_span.span_id.hex()}-01"
    assert server_span.start_time_unix_nano <= client_span.start_time_unix_nano
    assert client_span.end_time_unix_nano <= server_span.end_time_unix_nano


def test_server_span_describes_the_downstream_request(client, transport, trace):
    client.call_tool("sdk2_http__describe_request", meta=trace.meta)

    server_span, _ = trace.wait_for_both_spans()
    network = (
        HTTP_ATTRIBUTES | {"client.address": "127.0.0.1"}
        if transport == "http"
        else PIPE_ATTRIBUTES
    )
    assert_describes_call(server_span, "sdk2_http__describe_request", client.spec.version, network)
    if transport == "http":
        assert get_attributes(server_span)["client.port"] > 0
        assert ("mcp.session.id" in get_attributes(server_span)) == (client.spec.era == "legacy")


@pytest.mark.parametrize("server", SDK_SERVER_VERSIONS)
def test_client_span_describes_the_upstream_request(client, trace, server, sdk_servers):
    client.call_tool(f"{server}__describe_request", meta=trace.meta)

    _, client_span = trace.wait_for_both_spans()
    url, attributes = sdk_servers[server].get("url"), get_attributes(client_span)
    assert_describes_call(
        client_span,
        "describe_request",
        SDK_SERVER_VERSIONS[server],
        HTTP_ATTRIBUTES if url else PIPE_ATTRIBUTES,
    )
    if url:
        assert url == f"http://{attributes['server.address']}:{attributes['server.port']}/mcp"


def test_tool_error_marks_both_spans(client, trace):
    client.call_tool("sdk1_http__to_uppercase", {"text": "test error", "fail": True}, trace.meta)

    for span in trace.wait_for_both_spans():
        assert get_attributes(span)["error.type"] == "tool_error"
        assert span.status.code == Status.STATUS_CODE_ERROR


def test_unknown_tool_produces_a_failed_server_span(client, trace):
    with pytest.raises(RpcError):
        client.call_tool("sdk1_http__unknown", meta=trace.meta)

    [server_span] = trace.wait_for_spans(Span.SPAN_KIND_SERVER)
    attributes = get_attributes(server_span)
    assert attributes["error.type"] == attributes["rpc.response.status_code"] == "-32602"
    assert server_span.status.code == Status.STATUS_CODE_ERROR


@pytest.mark.parametrize("fail", [False, True], ids=["result", "error"])
def test_no_argument_or_result_is_exported(client, trace, collector, fail):
    payload = f"private-{secrets.token_hex(8)}"
    result = client.call_tool(
        "sdk2_http__to_uppercase", {"text": payload, "fail": fail}, trace.meta
    )
    assert payload.upper() in (get_error_text if fail else get_text)(result)

    trace.wait_for_both_spans()
    exported = b"".join(collector.bodies).lower()
    assert b"sdk2_http__to_uppercase" in exported
    assert payload.encode() not in exported
