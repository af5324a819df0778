"""Replicas behind nginx, an upstream that records its calls, and a load generator."""

import hashlib
import http.client
import itertools
import json
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from .deployment import wait_until_ready
from .event_buffer import TEST_TIMEOUT
from .services import Nginx, Postgres, Redis, find_free_port

CALLER_NAMES = "abcdef"
REQUEST_IDS = itertools.count(1)


class CallOutcome(NamedTuple):
    is_legacy: bool
    caller_name: str
    ended_at: float
    error: str | None


class CountingServer(ThreadingHTTPServer):
    """A stateless modern server that records each call's argument `call` and returns it as text."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), CountingHandler)
        self.call_ids = []
        self.config = {"url": f"http://127.0.0.1:{self.server_port}/mcp"}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """Ignores connection errors, because tests kill replicas during requests."""


class CountingHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ["run", "metered"]]
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        if request["method"] == "tools/list":
            result = {"tools": tools}
        if request["method"] == "tools/call":
            self.server.call_ids.append(call_id := request["params"]["arguments"]["call"])
            time.sleep(0.02)
            result = {"content": [{"type": "text", "text": str(call_id)}]}
        response = {"jsonrpc": "2.0", "id": request["id"], "result": result}
        result["resultType"] = "complete"
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", len(body := json.dumps(response).encode()))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class RawHttpClient:
    """A client that takes a port for each request. It is modern until `initialize` is called."""

    def __init__(self, name):
        self.name, self.session = name, None

    def send(self, port, message, **headers):
        headers |= {"content-type": "application/json"}
        headers |= {"authorization": f"Bearer key-of-{self.name}"}
        if self.session:
            headers["mcp-session-id"] = self.session
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TEST_TIMEOUT)
        connection.request("POST", "/mcp", json.dumps({"jsonrpc": "2.0"} | message), headers)
        return connection.getresponse()

    def initialize(self, port):
        params = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}}
        with self.send(port, {"id": 0, "method": "initialize", "params": params}) as response:
            self.session = response.headers["mcp-session-id"]
        return self

    def stream_call(self, port, name, arguments, **extra_params):
        """Sends `tools/call` and yields each message of the response."""
        params, headers = {"name": name, "arguments": arguments} | extra_params, {}
        if not self.session:
            meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {"elicitation": {}}}
            meta = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
            params["_meta"] = params.get("_meta", {}) | meta
            headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call"}
            headers["mcp-name"] = name
        message = {"id": next(REQUEST_IDS), "method": "tools/call", "params": params}
        with self.send(port, message, **headers) as response:
            if response.status != 200:
                raise http.client.HTTPException(response.status, response.read())
            for line in response:
                if (text := line.removeprefix(b"data: ")).startswith(b"{"):
                    yield json.loads(text)

    def call_tool(self, port, name, arguments, **extra_params):
        [response] = self.stream_call(port, name, arguments, **extra_params)
        return response.get("result") or {"isError": True, "content": [{"text": str(response)}]}


class Cluster(ExitStack):
    def open(self, create_deployment, servers, binaries=(None, None, None), **extra_config):
        """Starts one replica per item of `binaries`, in which None is the binary under test."""
        self.redis, self.postgres = self.enter_context(Redis()), self.enter_context(Postgres())
        self.counting_server = CountingServer()
        self.ports = [find_free_port() for _ in binaries]
        self.callback(self.counting_server.shutdown)
        self.proxy_port = self.enter_context(Nginx(self.ports)).port
        digests = {name: hashlib.sha256(f"key-of-{name}".encode()) for name in CALLER_NAMES}
        keys = {name: {"sha256": digest.hexdigest()} for name, digest in digests.items()}
        config = {
            "cluster": {"redis_url": self.redis.url, "secret": "0123456789abcdef" * 2},
            "audit": {"postgres_url": self.postgres.url, "record": "arguments"},
            "auth": {"anonymous": True, "keys": keys},
            "listen": {"public_url": f"http://127.0.0.1:{self.proxy_port}"},
            "admin": {"address": "127.0.0.1:0"},
            "servers": {"counter": self.counting_server.config} | servers,
        }
        self.deployments = [
            self.enter_context(create_deployment(config | extra_config, binary=binary))
            for binary in binaries
        ]
        self.replicas = [None] * len(binaries)
        for index in range(len(binaries)):
            self.start(index)
        return self

    def start(self, index):
        address = f"127.0.0.1:{self.ports[index]}"
        self.replicas[index] = self.deployments[index].start_command("serve", "--listen", address)
        self.replicas[index].wait_for_log("serving http")
        wait_until_ready(f"http://{address}")

    @contextmanager
    def generate_load(self):
        """Calls through nginx in a loop, as each caller in both eras.

        Yields a list to which a `CallOutcome` is appended for each call.
        """
        outcomes, stop_event = [], threading.Event()

        def call_repeatedly(caller):
            while not stop_event.wait(0.02):
                call_id = next(REQUEST_IDS)
                try:
                    result = caller.call_tool(self.proxy_port, "counter__run", {"call": call_id})
                    result_text = result["content"][0]["text"]
                    error_text = None if result_text == str(call_id) else result_text
                except (OSError, ValueError, http.client.HTTPException) as error:
                    error_text = repr(error)
                outcomes.append(
                    CallOutcome(bool(caller.session), caller.name, time.monotonic(), error_text)
                )

        callers = [RawHttpClient(name) for name in CALLER_NAMES]
        callers += [RawHttpClient(name).initialize(self.proxy_port) for name in CALLER_NAMES]
        threads = [threading.Thread(target=call_repeatedly, args=[caller]) for caller in callers]
        for thread in threads:
            thread.start()
        try:
            yield outcomes
        finally:
            stop_event.set()
            for thread in threads:
                thread.join()
        assert max(Counter(self.counting_server.call_ids).values()) == 1, (
            "a call ran more than once"
        )
