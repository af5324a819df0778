"""Serves both eras over Streamable HTTP, at /mcp on loopback."""

import contextlib
import re
import select
import socket
import socketserver
import sys
import uuid
from http.server import BaseHTTPRequestHandler

from . import headers, protocol
from .legacy import LegacyContext, Session
from .modern import ModernContext, validate_meta
from .protocol import INVALID_REQUEST, LEGACY_VERSIONS, RpcError
from .streams import END_OF_STREAM, ResponseStream, encode_event

LOOPBACK_PATTERN = re.compile(r"(https?://)?(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
MODERN_STATUS_BY_ERROR_CODE = {protocol.METHOD_NOT_FOUND: 404, protocol.MISSING_CAPABILITY: 400}

_sessions = {}


class HttpError(RpcError):
    def __init__(self, status, message):
        super().__init__(INVALID_REQUEST, message)
        self.status = status


class HttpSession(Session):
    def __init__(self):
        self.id = uuid.uuid4().hex
        self.standalone_stream, self.resumable_streams = ResponseStream(), {}
        super().__init__(self.standalone_stream.send)


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_request(self, *_):
        """Disables the access log."""

    def route_request(self):
        self.message = {}
        try:
            body = self.read_body()
            host = self.headers.get("Host", "")
            if not all(map(LOOPBACK_PATTERN.fullmatch, [host, self.headers.get("Origin", host)])):
                raise HttpError(403, "Host and Origin must be loopback")
            if self.path.partition("?")[0] != "/mcp":
                raise HttpError(404, "the endpoint is /mcp")
            if self.command == "POST":
                self.message = protocol.decode_message(body)
                self.handle_post()
            elif "Mcp-Session-Id" not in self.headers:
                raise HttpError(405, f"{self.command} is for legacy sessions")
            elif self.command == "GET":
                self.handle_get(self.get_session())
            else:
                self.handle_delete(self.get_session())
        except RpcError as error:
            status = error.status if isinstance(error, HttpError) else 400
            self.write_json(status, error.to_response(self.message.get("id")))

    do_POST = do_GET = do_DELETE = route_request

    def read_body(self):
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not length.isdecimal():
            self.close_connection = True
            raise HttpError(411, "a body needs a Content-Length")
        return self.rfile.read(int(length))

    def get_session(self):
        if "Mcp-Session-Id" not in self.headers:
            raise HttpError(400, "Mcp-Session-Id is missing")
        if session := _sessions.get(self.headers["Mcp-Session-Id"]):
            return session
        raise HttpError(404, "unknown Mcp-Session-Id")

    def handle_post(self):
        version = self.headers.get("MCP-Protocol-Version", LEGACY_VERSIONS[0])
        if protocol.is_modern(self.message) or version not in LEGACY_VERSIONS:
            self.handle_modern_post(self.message)
        else:
            self.handle_legacy_post(self.message)

    def handle_modern_post(self, message):
        if not protocol.is_request(message):
            self.write_json(202)
            return
        headers.validate_headers(self.headers, message)
        validate_meta(message)
        context = ModernContext(message, ResponseStream())
        context.start()
        try:
            self.write_stream(context.sink, MODERN_STATUS_BY_ERROR_CODE)
        finally:
            context.cancel()

    def handle_legacy_post(self, message):
        if not protocol.is_request(message):
            self.get_session().receive_message(message)
            self.write_json(202)
        elif message["method"] == "initialize":
            session, stream = HttpSession(), ResponseStream()
            LegacyContext(message, stream, session).run()
            response = stream.take_item(self.check_connected)
            if "result" in response:
                _sessions[session.id] = session
            self.write_json(
                200, response, {"Mcp-Session-Id": session.id} if "result" in response else {}
            )
        else:
            session = self.get_session()
            stream = ResponseStream(session.resumable_streams)
            LegacyContext(message, stream, session).start()
            self.write_stream(stream, {})

    def handle_get(self, session):
        last_event_id = self.headers.get("Last-Event-ID")
        stream = (
            session.standalone_stream
            if last_event_id is None
            else session.resumable_streams.pop(last_event_id, None)
        )
        if stream is None:
            raise HttpError(400, "unknown Last-Event-ID")
        self.write_events(stream, b": open\n\n")

    def handle_delete(self, session):
        _sessions.pop(session.id, None)
        session.close()
        session.standalone_stream.close()
        self.write_json(200)

    def write_stream(self, stream, status_by_error_code):
        """Writes plain JSON if the first item is the response, and SSE otherwise."""
        first_item = stream.take_item(self.check_connected)
        if isinstance(first_item, dict) and "method" not in first_item:
            self.write_json(
                status_by_error_code.get(first_item.get("error", {}).get("code"), 200), first_item
            )
        else:
            self.write_events(stream, first_item)

    def write_json(self, status, message=None, extra_headers=None):
        body = protocol.encode_message(message) if message else b""
        content_type = {"Content-Type": "application/json"} if message else {}
        self.write_head(
            status, content_type | {"Content-Length": len(body)} | (extra_headers or {})
        )
        self.wfile.write(body)

    def write_events(self, stream, item):
        self.write_head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        while item is not END_OF_STREAM:
            chunk = encode_event(item)
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            item = stream.take_item(self.check_connected)
        self.wfile.write(b"0\r\n\r\n")

    def write_head(self, status, fields):
        self.send_response(status)
        for name, value in fields.items():
            self.send_header(name, value)
        self.end_headers()

    def check_connected(self):
        readable, _, _ = select.select([self.connection], [], [], 0)
        if readable and not self.connection.recv(1, socket.MSG_PEEK):
            raise ConnectionResetError


class Server(socketserver.ThreadingTCPServer):
    """Replaces `http.server.HTTPServer`, which does a DNS lookup when it starts."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128


def serve(port):
    with Server(("127.0.0.1", port), RequestHandler) as server:
        url = f"http://127.0.0.1:{server.server_address[1]}/mcp"
        print(f"listening on {url}", file=sys.stderr, flush=True)
        server.serve_forever()
