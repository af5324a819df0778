"""`MCPServer` of the Python SDK 2.x. It serves stdio, or `http PORT` if given."""

import sys

import common_tools
import modern_input_requests
import prompts_and_resources
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError


class SdkAdapter:
    Context, ToolError = Context, ToolError

    @staticmethod
    def describe_request(ctx):
        meta = ctx.request_context.meta or {}
        return common_tools.RequestInfo(
            version=ctx.protocol_version, traceparent=meta.get("traceparent")
        )

    @staticmethod
    async def notify_tools_changed(ctx):
        await ctx.notify_tools_changed()

    @staticmethod
    async def notify_resource_updated(ctx, uri):
        await ctx.notify_resource_updated(uri)


transport, port = sys.argv[1:] or ("stdio", None)
server = MCPServer("sdk2")
common_tools.register(server, SdkAdapter)
prompts_and_resources.register(server, SdkAdapter, f"sdk2_{transport}")
modern_input_requests.register(server)
if port:
    server.run("streamable-http", host="127.0.0.1", port=int(port))
else:
    server.run()
