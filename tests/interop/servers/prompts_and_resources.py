"""The prompts, resources and completions of the servers on both Python SDKs."""

from mcp.types import Completion

TOPICS = {"en": ["tea", "tennis", "rain"], "de": ["tee", "regen"]}


def register(server, sdk, server_name):
    """Every result contains `server_name`, and a completion also contains its reference."""

    @server.prompt()
    def chat(language: str, topic: str) -> str:
        """Start a conversation."""
        return f"{server_name} talks about {topic} in {language}"

    @server.resource(f"library://{server_name}/text", mime_type="text/plain")
    def read_text() -> str:
        """A text resource."""
        return f"Grüße from {server_name}"

    @server.resource(f"library://{server_name}/binary", mime_type="application/octet-stream")
    def read_binary() -> bytes:
        """A binary resource that is not valid UTF-8."""
        return b"\x00\xff" + server_name.encode()

    @server.resource(
        f"library://{server_name}/pages/{{language}}/{{topic}}", mime_type="text/plain"
    )
    def read_page(language: str, topic: str) -> str:
        """A page on any topic."""
        return f"{server_name} writes about {topic} in {language}"

    @server.completion()
    async def complete(ref, argument, context):
        topics = TOPICS[context.arguments["language"]]
        matches = [topic for topic in topics if topic.startswith(argument.value)]
        target = ref.name if ref.type == "ref/prompt" else ref.uri
        return Completion(values=[*matches, server_name, target])

    @server.tool()
    async def notify_updated(uri: str, ctx: sdk.Context) -> str:
        """Notify subscribers that the resource `uri` has changed."""
        await sdk.notify_resource_updated(ctx, uri)
        return uri
