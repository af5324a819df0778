"""The gateway's memory use with many open streams."""

import json
import resource
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest


@pytest.mark.full
def test_ten_thousand_streams_use_under_250_mib(create_deployment):
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
    params = {"_meta": {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}}
    params["notifications"] = {"toolsListChanged": True}
    body = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen", "params": params}
    )
    request = (
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
        "mcp-protocol-version: 2026-07-28\r\nmcp-method: subscriptions/listen\r\n"
        f"content-length: {len(body)}\r\n\r\n{body}"
    )
    servers = {"s": {"command": "${trunkline}", "args": ["sample"]}}
    with create_deployment({"servers": servers}) as deployment, ExitStack() as streams:
        gateway = deployment.start_command("serve", "--listen", "127.0.0.1:0")
        port = int(gateway.wait_for_log(r"serving http://127.0.0.1:(\d+)")[1])
        for _ in range(10_000):
            stream = streams.enter_context(socket.create_connection(("127.0.0.1", port)))
            stream.sendall(request.encode())
            assert stream.recv(4096).startswith(b"HTTP/1.1 200")
        status = Path(f"/proc/{gateway.pid}/status").read_text()
        peak_rss_mib = int(status.split("VmHWM:")[1].split()[0]) / 1024
        print(f"{peak_rss_mib:.0f} MiB")
        assert peak_rss_mib < 250
