"""`FastMCP` of the Python SDK 1.x. It serves stdio, or `http PORT` or `sse PORT` if given."""

import sys
from collections import defaultdict
from contextlib import suppress

import anyio
import common_tools
import legacy_input_requests
import prompts_and_resources
from mcp.server.fastmcp import Context, FastMCP
from mcp.server.fastmcp.exceptions import ToolError

subscribers = defaultdict(set)


class SdkAdapter:
    Context, ToolError = Context, ToolError

    @staticmethod
    def describe_request(ctx):
        return common_tools.RequestInfo(
            version=ctx.session.client_params.protocolVersion,
            traceparent=getattr(ctx.request_context.meta, "traceparent", None),
        )

    @staticmethod
    async def notify_tools_changed(ctx):
        await ctx.session.send_tool_list_changed()

    @staticmethod
    async def notify_resource_updated(ctx, uri):
        # A session may end without unsubscribing.
        for session in list(subscribers[uri]):
            with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                await session.send_resource_updated(uri)


def enable_subscriptions(low_level_server):
    """FastMCP has no subscription handlers, and its low-level server omits the capability."""

    @low_level_server.subscribe_resource()
    async def subscribe(uri):
        subscribers[str(uri)].add(low_level_server.request_context.session)

    @low_level_server.unsubscribe_resource()
    async def unsubscribe(uri):
        subscribers[str(uri)].discard(low_level_server.request_context.session)

    def get_capabilities(*args, get_default_capabilities=low_level_server.get_capabilities):
        capabilities = get_default_capabilities(*args)
        capabilities.resources.subscribe = True
        return capabilities

    low_level_server.get_capabilities = get_capabilities


transport, port = sys.argv[1:] or ("stdio", None)
server = FastMCP("sdk1", host="127.0.0.1")
common_tools.register(server, SdkAdapter)
prompts_and_resources.register(server, SdkAdapter, f"sdk1_{transport}")
legacy_input_requests.register(server)
enable_subscriptions(server._mcp_server)
if port:
    server.settings.port = int(port)
    server.run("sse" if transport == "sse" else "streamable-http")
else:
    server.run()
