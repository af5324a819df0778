"""An OTLP/HTTP collector on loopback, which decodes with the official protobuf definitions."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from .event_buffer import EventBuffer

PROTOBUF_CONTENT_TYPE = "application/x-protobuf"
# Maps a path to its request type, its signal name and the name of the field that holds its items.
SIGNALS = {
    "/v1/traces": (ExportTraceServiceRequest, "spans", "spans"),
    "/v1/metrics": (ExportMetricsServiceRequest, "metrics", "metrics"),
    "/v1/logs": (ExportLogsServiceRequest, "logs", "log_records"),
}


class Collector(ThreadingHTTPServer):
    """A context manager that stores the received spans, metrics and log records."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), CollectorHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies = []
        self.spans, self.metrics, self.logs = (EventBuffer("the collector") for _ in SIGNALS)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def wait_for_trace(self, trace_id, count):
        """Waits for `count` spans with `trace_id`, and returns them."""
        return self.spans.wait_for_items(
            "spans", lambda span: span.trace_id.hex() == trace_id, count
        )


class CollectorHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path not in SIGNALS or self.headers["Content-Type"] != PROTOBUF_CONTENT_TYPE:
            self.send_error(400)
            return
        self.server.bodies.append(body)
        request_type, signal, items_field = SIGNALS[self.path]
        for resource in getattr(request_type.FromString(body), f"resource_{signal}"):
            for scope in getattr(resource, f"scope_{signal}"):
                for item in getattr(scope, items_field):
                    getattr(self.server, signal).append(item)
        self.send_response(200)
        self.send_header("Content-Type", PROTOBUF_CONTENT_TYPE)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_request(self, *_):
        """Disables the access log. Errors are still logged."""


def get_attributes(span):
    return {
        pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes
    }
