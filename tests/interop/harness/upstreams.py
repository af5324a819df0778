"""Builds the `[servers.NAME]` tables of real servers."""

from .clients import LEGACY_VERSION, MODERN_VERSION
from .paths import NODE_DIRECTORY, SUITE_DIRECTORY, build_uvx_environment, get_python_path
from .process import Process

SERVERS_DIRECTORY = SUITE_DIRECTORY / "servers"
SCRIPT_BY_SDK = {"sdk2": "mcpserver.py", "sdk1": "fastmcp_server.py", "sdk-old": "old_server.py"}

# The servers that have the tools of `servers/common_tools.py`, and the newest protocol version that
# each supports.
SDK_SERVER_VERSIONS = {
    "sdk2_stdio": MODERN_VERSION,
    "sdk2_http": MODERN_VERSION,
    "sdk1_stdio": LEGACY_VERSION,
    "sdk1_http": LEGACY_VERSION,
}


def build_python_config(sdk):
    return {
        "command": get_python_path(sdk),
        "args": ["-B", str(SERVERS_DIRECTORY / SCRIPT_BY_SDK[sdk])],
    }


class PythonHttpServer:
    """A context manager for a Python SDK server on a loopback port."""

    def __init__(self, sdk, home, transport="http"):
        """Only `sdk1` has the transport `sse`."""
        self._sdk, self._home, self._transport, self.port = sdk, home, transport, 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def config(self):
        path = "sse" if self._transport == "sse" else "mcp"
        return {"url": f"http://127.0.0.1:{self.port}/{path}"}

    def start(self):
        """Binds a free port on the first start, and the same port on a restart."""
        stdio_config = build_python_config(self._sdk)
        command = [stdio_config["command"], *stdio_config["args"], self._transport, str(self.port)]
        self._process = Process(f"{self._sdk}_{self._transport}", command, self._home)
        try:
            self.port = int(self._process.wait_for_log(r"running on http://127.0.0.1:(\d+)")[1])
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self._process.kill()


def build_npx_config(package, *args):
    """npx finds the pinned package installed in its working directory."""
    return {
        "command": "npx",
        "args": ["-y", package, *map(str, args)],
        "cwd": str(NODE_DIRECTORY),
        "env": {"npm_config_offline": "true", "npm_config_update_notifier": "false"},
    }


def build_everything_config():
    """Runs server-everything without npx, so that the table is also a valid client target."""
    executable = NODE_DIRECTORY / "node_modules" / ".bin" / "mcp-server-everything"
    return {"command": str(executable), "args": [], "env": {}}


def build_uvx_config(package, *args):
    return {"command": "uvx", "args": [package, *map(str, args)], "env": build_uvx_environment()}


def build_replay_config(catalog):
    return {
        "command": get_python_path("sdk2"),
        "args": ["-S", str(SERVERS_DIRECTORY / "replay.py"), str(catalog)],
    }
