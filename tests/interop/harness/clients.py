"""The clients and transports that tests are parametrized over, and accessors for tool results."""

from typing import NamedTuple

MODERN_VERSION = "2026-07-28"
LEGACY_VERSION = "2025-11-25"


class ClientSpec(NamedTuple):
    program: str
    era: str

    @property
    def version(self):
        """The protocol version that this client is expected to negotiate with the gateway."""
        return MODERN_VERSION if self.era == "modern" else LEGACY_VERSION

    def __str__(self):
        return f"{self.program}-{self.era}"


SDK_CLIENTS = [
    ClientSpec("python2", "modern"),
    ClientSpec("python2", "legacy"),
    ClientSpec("typescript2", "modern"),
    ClientSpec("typescript2", "legacy"),
    ClientSpec("typescript1", "legacy"),
]
INSPECTOR_CLIENTS = [ClientSpec("inspector", "modern"), ClientSpec("inspector", "legacy")]
TRANSPORTS = ["http", "stdio"]

# The combinations that a `client_matrix` test runs with by default. They cover each era on each
# transport, and each SDK.
DEFAULT_COMBINATIONS = [
    (ClientSpec("python2", "modern"), "http"),
    (ClientSpec("typescript1", "legacy"), "http"),
    (ClientSpec("typescript2", "modern"), "stdio"),
    (ClientSpec("python2", "legacy"), "stdio"),
]


class RpcError(Exception):
    """An error response, or a response that the client's SDK rejected."""

    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code, self.message = code, message


def get_text(result):
    """Asserts that the tool `result` is not an error, and returns its text."""
    assert not result.get("isError"), result
    return "".join(block["text"] for block in result["content"])


def get_error_text(result):
    assert result.get("isError") is True, result
    return "".join(block["text"] for block in result["content"])


def get_structured_content(result):
    assert not result.get("isError"), result
    return result["structuredContent"]
