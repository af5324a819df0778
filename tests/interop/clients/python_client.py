"""The Python SDK 2.x `Client`, driven over stdin as `harness/sdk_client.py` describes."""

import asyncio
import json
import sys
import warnings

import mcp_types as types
from mcp import Client, MCPDeprecationWarning, MCPError, StdioServerParameters

# Sampling, roots and logging are deprecated, and still part of both eras.
warnings.simplefilter("ignore", MCPDeprecationWarning)


def emit(**line):
    print(json.dumps(line), flush=True)


def to_json(model):
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


class InputHandler:
    """Handles the server's input requests."""

    def __init__(self, roots):
        self.roots, self.response_futures = roots, []

    async def wait_for_response(self, method, params):
        response = asyncio.get_running_loop().create_future()
        emit(
            event="input_request",
            index=len(self.response_futures),
            method=method,
            params=to_json(params),
        )
        self.response_futures.append(response)
        return await response

    async def elicit(self, _, params):
        return types.ElicitResult.model_validate(
            await self.wait_for_response("elicitation/create", params)
        )

    async def sample(self, _, params):
        response = await self.wait_for_response("sampling/createMessage", params)
        return types.CreateMessageResult.model_validate(response)

    async def list_roots(self, _):
        return types.ListRootsResult(roots=self.roots)


class Actions:
    def __init__(self, client, input_handler, is_modern):
        self.client, self.input_handler, self.is_modern = client, input_handler, is_modern
        self.tasks, self.uris = {}, {}

    async def get_version(self, _):
        return self.client.protocol_version

    async def list_tools(self, _):
        return to_json(await self.client.list_tools())["tools"]

    async def list_prompts(self, _):
        return to_json(await self.client.list_prompts())["prompts"]

    async def list_resources(self, _):
        return to_json(await self.client.list_resources())["resources"]

    async def list_templates(self, _):
        return to_json(await self.client.list_resource_templates())["resourceTemplates"]

    async def get_prompt(self, command):
        return to_json(await self.client.get_prompt(command["name"], command["arguments"]))

    async def read_resource(self, command):
        return to_json(await self.client.read_resource(command["uri"]))

    async def complete(self, command):
        is_prompt = command["ref"]["type"] == "ref/prompt"
        reference_type = types.PromptReference if is_prompt else types.ResourceTemplateReference
        ref = reference_type.model_validate(command["ref"])
        return to_json(await self.client.complete(ref, command["argument"], command["context"]))

    async def call_tool(self, command):
        async def report_progress(progress, total, message):
            emit(
                event="progress",
                call=command["id"],
                progress=progress,
                total=total,
                message=message,
            )

        result = await self.client.call_tool(
            command["name"],
            command["arguments"],
            meta=command["meta"],
            progress_callback=report_progress if command["progress"] else None,
        )
        return to_json(result)

    async def cancel_call(self, command):
        self.tasks[command["call"]].cancel()

    async def subscribe_to_tool_changes(self, command):
        async with self.client.listen(tools_list_changed=True) as subscription:
            emit(id=command["id"], result=None)
            async for _ in subscription:
                emit(event="tools_changed")
        raise ConnectionError("the subscription has ended")

    async def subscribe(self, command):
        if not self.is_modern:
            self.uris[command["id"]] = command["uri"]
            await self.client.subscribe_resource(command["uri"])
            return
        async with self.client.listen(resource_subscriptions=[command["uri"]]) as subscription:
            emit(id=command["id"], result=None)
            async for change in subscription:
                emit(event="updated", uri=change.uri)
        raise ConnectionError("the subscription has ended")

    async def unsubscribe(self, command):
        if self.is_modern:
            task = self.tasks[command["subscription"]]
            task.cancel()
            await asyncio.wait([task])
        else:
            await self.client.unsubscribe_resource(self.uris[command["subscription"]])

    async def send_input_response(self, command):
        self.input_handler.response_futures[command["input_request"]].set_result(command["result"])

    async def change_roots(self, command):
        self.input_handler.roots = command["roots"]
        if not self.is_modern:
            await self.client.send_roots_list_changed()

    async def set_log_level(self, command):
        await self.client.set_logging_level(command["level"])

    async def run_command(self, command):
        try:
            emit(id=command["id"], result=await getattr(self, command["action"])(command))
        except MCPError as error:
            emit(id=command["id"], error={"code": error.code, "message": error.message})
        except Exception as error:
            emit(id=command["id"], error={"code": None, "message": repr(error)})


async def on_legacy_message(message):
    if isinstance(message, types.ToolListChangedNotification):
        emit(event="tools_changed")
    elif isinstance(message, types.ResourceUpdatedNotification):
        emit(event="updated", uri=message.params.uri)


async def on_log(params):
    emit(event="log", **to_json(params))


async def main(options):
    server = options.get("url") or StdioServerParameters(
        command=options["command"], args=options["args"], env=options["env"]
    )
    input_handler, is_modern = InputHandler(options["roots"]), options["era"] == "modern"
    client = Client(
        server,
        mode="auto" if is_modern else "legacy",
        message_handler=None if is_modern else on_legacy_message,
        elicitation_callback=input_handler.elicit,
        sampling_callback=input_handler.sample,
        list_roots_callback=input_handler.list_roots,
        logging_callback=on_log,
    )
    async with client:
        actions = Actions(client, input_handler, is_modern)
        while line := await asyncio.to_thread(sys.stdin.readline):
            command = json.loads(line)
            actions.tasks[command["id"]] = asyncio.create_task(actions.run_command(command))
        for task in actions.tasks.values():
            task.cancel()
        await asyncio.gather(*actions.tasks.values(), return_exceptions=True)


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
