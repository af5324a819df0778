"""A stdio server on an old SDK that stops responding after it receives `server/discover`."""

from mcp.server.fastmcp import FastMCP

server = FastMCP("sdk-old")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


server.run()
