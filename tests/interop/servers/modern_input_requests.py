"""Tools that return `input_required`. `legacy_input_requests.py` has the same tools."""

from typing import Annotated

from mcp.server.elicitation import ElicitationResult
from mcp.server.mcpserver import Context, Elicit, ListRoots, Resolve, Sample
from mcp_types import (
    CreateMessageResult,
    ElicitRequest,
    ElicitRequestURLParams,
    InputRequiredResult,
    ListRootsResult,
    SamplingMessage,
    TextContent,
)
from pydantic import BaseModel


class Reservation(BaseModel):
    name: str
    seats: int


def request_reservation(message: str) -> Elicit[Reservation]:
    return Elicit(message, Reservation)


def request_sampling(text: str) -> Sample:
    message = SamplingMessage(role="user", content=TextContent(type="text", text=text))
    return Sample([message], max_tokens=20, system_prompt="Be brief")


def request_greeting(reservation: Annotated[Reservation, Resolve(request_reservation)]) -> Sample:
    return request_sampling(f"Greet {reservation.name}")


def request_roots() -> ListRoots:
    return ListRoots()


def register(server):
    @server.tool()
    def elicit_form(
        message: str,
        response: Annotated[ElicitationResult[Reservation], Resolve(request_reservation)],
    ) -> str:
        """Send a form elicitation."""
        if response.action != "accept":
            return response.action
        return f"{response.data.seats} for {response.data.name}"

    @server.tool()
    def elicit_url(url: str, ctx: Context) -> str | InputRequiredResult:
        """Send a URL elicitation."""
        if ctx.input_responses:
            return ctx.input_responses["sign_in"].action
        params = ElicitRequestURLParams(mode="url", message="Please sign in", url=url)
        return InputRequiredResult(input_requests={"sign_in": ElicitRequest(params=params)})

    @server.tool()
    def sample_model(
        text: str, response: Annotated[CreateMessageResult, Resolve(request_sampling)]
    ) -> str:
        """Send a sampling request."""
        return f"{response.model}: {response.content.text}"

    @server.tool()
    def elicit_then_sample(
        message: str,
        reservation: Annotated[Reservation, Resolve(request_reservation)],
        response: Annotated[CreateMessageResult, Resolve(request_greeting)],
    ) -> str:
        """Send an elicitation, then a sampling request. `requestState` holds the first response."""
        return f"{response.content.text} ({reservation.seats})"

    @server.tool()
    def list_roots(response: Annotated[ListRootsResult, Resolve(request_roots)]) -> str:
        """Request the client's roots."""
        return " ".join(str(root.uri) for root in response.roots)
