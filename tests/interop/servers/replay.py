"""`replay.py FILE` serves a recorded catalog over stdio, unmodified.

FILE has `protocolVersion`, `tools` and optionally `results`, which maps a tool name to its result.
No SDK is used, because an SDK would repair or reject the definitions under test.
"""

import json
import sys
from pathlib import Path

catalog = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
version = catalog["protocolVersion"]
is_modern = version >= "2026-07-28"
CACHE_HINTS = {"ttlMs": 0, "cacheScope": "public"} if is_modern else {}


def get_result(method, params):
    if method == "server/discover" and is_modern:
        return {"supportedVersions": [version], "capabilities": {"tools": {}}} | CACHE_HINTS
    if method == "initialize" and not is_modern:
        server_info = {"name": "replay", "version": "1.0.0"}
        return {
            "protocolVersion": version,
            "capabilities": {"tools": {}},
            "serverInfo": server_info,
        }
    if method == "tools/list":
        return {"tools": catalog["tools"]} | CACHE_HINTS
    if method == "tools/call":
        return catalog.get("results", {}).get(params["name"])
    return None


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" not in request:
        continue
    result = get_result(request["method"], request.get("params"))
    if result is None:
        response = {"error": {"code": -32601, "message": "Method not found"}}
    else:
        response = {"result": result | ({"resultType": "complete"} if is_modern else {})}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | response), flush=True)
