"""The tools of the servers on both Python SDKs, except those that send input requests."""

import asyncio
from collections import defaultdict

from pydantic import BaseModel


class Sum(BaseModel):
    total: int


class RequestInfo(BaseModel):
    version: str
    traceparent: str | None


def register(server, sdk):
    """`sdk` is the `SdkAdapter` of the SDK that `server` belongs to."""
    release_events = defaultdict(asyncio.Event)
    outcomes = defaultdict(lambda: asyncio.get_running_loop().create_future())

    @server.tool()
    def add(a: int, b: int) -> Sum:
        """Add two integers."""
        return Sum(total=a + b)

    @server.tool()
    def to_uppercase(text: str, fail: bool = False) -> str:
        """Return `text` in upper case, as a tool error if `fail` is true."""
        if fail:
            raise sdk.ToolError(text.upper())
        return text.upper()

    @server.tool()
    def describe_request(ctx: sdk.Context) -> RequestInfo:
        """Return the protocol version and `traceparent` of this request."""
        return sdk.describe_request(ctx)

    @server.tool()
    async def wait_for_release(key: str, steps: int, ctx: sdk.Context) -> str:
        """Send `steps` progress notifications, then wait for `release_call` with `key`."""
        try:
            for step in range(1, steps + 1):
                await ctx.report_progress(step, steps, f"{key} {step}")
            await release_events[key].wait()
        except asyncio.CancelledError:
            outcomes[key].set_result("cancelled")
            raise
        outcomes[key].set_result("released")
        return key

    @server.tool()
    async def release_call(key: str) -> str:
        """Unblock the `wait_for_release` call with `key`."""
        release_events[key].set()
        return key

    @server.tool()
    async def get_outcome(key: str) -> str:
        """Wait for the `wait_for_release` call with `key` to end, and return its outcome."""
        return await asyncio.shield(outcomes[key])

    @server.tool()
    async def emit_logs(key: str, ctx: sdk.Context) -> str:
        """Log `key` at four levels, in ascending order."""
        for level in "debug", "info", "warning", "error":
            await ctx.log(level, key, logger_name="emit_logs")
        return key

    @server.tool()
    async def add_tool(name: str, ctx: sdk.Context) -> str:
        """Add a tool that returns its own name, and send `tools/list_changed`."""
        server.add_tool(lambda: name, name=name)
        await sdk.notify_tools_changed(ctx)
        return name
