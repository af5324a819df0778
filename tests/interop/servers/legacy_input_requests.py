"""Tools that send server-to-client requests. `modern_input_requests.py` has the same tools."""

from mcp.server.fastmcp import Context
from mcp.types import SamplingMessage, TextContent
from pydantic import BaseModel


class Reservation(BaseModel):
    name: str
    seats: int


def register(server):
    @server.tool()
    async def elicit_form(message: str, ctx: Context) -> str:
        """Send a form elicitation."""
        response = await ctx.elicit(message, Reservation)
        if response.action != "accept":
            return response.action
        return f"{response.data.seats} for {response.data.name}"

    @server.tool()
    async def elicit_url(url: str, ctx: Context) -> str:
        """Send a URL elicitation."""
        return (await ctx.elicit_url("Please sign in", url, "sign_in")).action

    async def request_sampling(ctx, text):
        message = SamplingMessage(role="user", content=TextContent(type="text", text=text))
        return await ctx.session.create_message(
            [message], max_tokens=20, system_prompt="Be brief", related_request_id=ctx.request_id
        )

    @server.tool()
    async def sample_model(text: str, ctx: Context) -> str:
        """Send a sampling request."""
        response = await request_sampling(ctx, text)
        return f"{response.model}: {response.content.text}"

    @server.tool()
    async def elicit_then_sample(message: str, ctx: Context) -> str:
        """Send an elicitation, then a sampling request that uses its response."""
        reservation = (await ctx.elicit(message, Reservation)).data
        response = await request_sampling(ctx, f"Greet {reservation.name}")
        return f"{response.content.text} ({reservation.seats})"

    @server.tool()
    async def list_roots(ctx: Context) -> str:
        """Request the client's roots."""
        return " ".join(str(root.uri) for root in (await ctx.session.list_roots()).roots)
