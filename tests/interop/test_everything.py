"""Every feature of server-everything behaves the same through the gateway as directly."""

import base64
import gzip
import re

import pytest

from harness import upstreams
from harness.clients import SDK_CLIENTS, TRANSPORTS
from harness.input_responses import build_accept_response, build_sampling_response

pytestmark = pytest.mark.client_matrix

PREFIX = "everything__"
GZIP_ARGUMENTS = {"name": "note.gz", "data": "data:text/plain,Hello"}

# The arguments of each call. A tool that is in neither this table nor `EXCLUDED_TOOLS` fails the
# test.
TOOL_ARGUMENTS = {
    "echo": [{"message": 'Grüße\n"世界"'}, {}],
    "get-annotated-message": [
        {"messageType": kind, "includeImage": True} for kind in ("error", "success", "debug")
    ],
    "get-resource-links": [{"count": 4}],
    "get-resource-reference": [{"resourceType": "Text"}, {"resourceType": "Blob"}],
    "get-roots-list": [{}],
    "get-structured-content": [{"location": "Chicago"}],
    "get-sum": [{"a": 0.1, "b": 0.2}],
    "get-tiny-image": [{}],
    "gzip-file-as-resource": [GZIP_ARGUMENTS, GZIP_ARGUMENTS | {"outputType": "resource"}],
    "toggle-simulated-logging": [{}, {}],
    "toggle-subscriber-updates": [{}, {}],
    "trigger-elicitation-request": [{}],
    "trigger-long-running-operation": [{"duration": 0.1, "steps": 2}],
    "trigger-sampling-request": [{"prompt": "Tea?"}],
    "trigger-url-elicitation": [{"url": "https://login.invalid/", "elicitationId": "login"}],
}
INPUT_RESPONSES = {
    "trigger-elicitation-request": build_accept_response(name="Zoë", check=True, integer=7),
    "trigger-sampling-request": build_sampling_response("Yes"),
    "trigger-url-elicitation": build_accept_response(),
}
# `get-env` returns the environment, which differs by design. `simulate-research-query` requires
# legacy tasks.
EXCLUDED_TOOLS = {"get-env", "simulate-research-query"}
TOOLS_REQUIRING_ROOTS = {"get-roots-list"}

PROMPT_ARGUMENTS = {
    "simple-prompt": [{}],
    "args-prompt": [{"city": "Zürich"}, {"city": "Austin", "state": "Texas"}],
    "completable-prompt": [{"department": "Sales", "name": "Eve"}],
    "resource-prompt": [{"resourceType": kind, "resourceId": "3"} for kind in ("Text", "Blob")],
}
TEMPLATE_VARIABLES = {"resourceId": "7"}

# Fields that exist in only one era: in modern results, and in legacy definitions or input requests.
MODERN_ONLY_FIELDS = {"resultType", "ttlMs", "cacheScope"}
LEGACY_ONLY_FIELDS = {"execution", "elicitationId"}


@pytest.fixture(scope="module", params=SDK_CLIENTS, ids=str)
def client_spec(request):
    return request.param


@pytest.fixture(scope="module", params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture(scope="module")
def clients(create_deployment, client_spec, transport, project):
    """A direct client and a client of the gateway, each with a separate server process.

    A modern client that connects directly falls back to the server's era.
    """
    server = upstreams.build_everything_config()
    with create_deployment({"servers": {"everything": server}}) as deployment:
        yield [
            deployment.connect_client(client_spec, target, roots=[project])
            for target in (server, deployment.get_target(transport))
        ]


def mask_timestamps(value):
    """Replaces the timestamps that the server writes into its dynamic resources."""
    if isinstance(value, list):
        return [mask_timestamps(item) for item in value]
    if isinstance(value, dict):
        if "blob" in value:
            value = value | {"blob": base64.b64decode(value["blob"]).decode("latin-1")}
        return {key: mask_timestamps(item) for key, item in value.items()}
    if isinstance(value, str):
        return re.sub(r"created at \d+:\d\d:\d\d(.[AP]M)?", "created at TIME", value)
    return value


def assert_same(direct, proxied, client_spec):
    if client_spec.era == "modern":
        proxied = omit_keys(MODERN_ONLY_FIELDS, proxied)
    assert mask_timestamps(proxied) == mask_timestamps(direct)


def adapt_to_era(client_spec, value):
    return omit_keys(LEGACY_ONLY_FIELDS, value) if client_spec.era == "modern" else value


def omit_keys(keys, value):
    return {key: item for key, item in value.items() if key not in keys}


def omit_schema_dialect(tool):
    """Removes `$schema`, which the gateway drops if it is redundant. See test_compaction.py."""
    return tool | {key: omit_keys({"$schema"}, tool[key]) for key in tool if key.endswith("Schema")}


def index_by_name(listed, prefix=""):
    assert all(item["name"].startswith(prefix) for item in listed)
    return {item["name"].removeprefix(prefix): item | {"name": None} for item in listed}


def filter_comparable(tools, transport):
    return omit_keys(
        EXCLUDED_TOOLS | (TOOLS_REQUIRING_ROOTS if transport == "http" else set()), tools
    )


def call_with_input(client, prefix, name, arguments):
    """Calls a tool. Returns the parameters of its input request, if any, and its result."""
    pending, input_request = client.start_call(prefix + name, arguments), {}
    if name in INPUT_RESPONSES:
        input_request = pending.wait_for_input_request()
        client.send_input_response(input_request, INPUT_RESPONSES[name])
    return input_request.get("params", {}), pending.wait_for_result()


def test_tool_definitions_match(clients, client_spec, transport):
    direct, proxied = clients

    expected = filter_comparable(index_by_name(direct.list_tools()), transport)
    actual = filter_comparable(index_by_name(proxied.list_tools(), PREFIX), transport)

    assert actual.keys() == expected.keys() != set()
    for name in expected:
        assert adapt_to_era(client_spec, omit_schema_dialect(actual[name])) == adapt_to_era(
            client_spec, omit_schema_dialect(expected[name])
        )


def test_prompts_and_their_completions_match(clients, client_spec):
    direct, proxied = clients
    prompts = index_by_name(direct.list_prompts())
    assert index_by_name(proxied.list_prompts(), PREFIX) == prompts
    assert prompts.keys() == PROMPT_ARGUMENTS.keys()

    for name in prompts:
        ref = {"type": "ref/prompt", "name": name}
        for arguments in PROMPT_ARGUMENTS[name]:
            expected = direct.get_prompt(name, arguments)
            assert_same(expected, proxied.get_prompt(PREFIX + name, arguments), client_spec)
            for argument, value in arguments.items():
                completion_arguments = argument, value[:1], arguments
                actual = proxied.complete(ref | {"name": PREFIX + name}, *completion_arguments)
                assert_same(direct.complete(ref, *completion_arguments), actual, client_spec)


def test_resources_match(clients, client_spec):
    direct, proxied = clients
    resources = direct.list_resources()
    assert proxied.list_resources() == resources != []

    for uri in (resource["uri"] for resource in resources):
        assert_same(direct.read_resource(uri), proxied.read_resource(uri), client_spec)


def test_templates_and_their_completions_match(clients, client_spec):
    direct, proxied = clients
    templates = direct.list_templates()
    assert proxied.list_templates() == templates != []

    for template in (listed["uriTemplate"] for listed in templates):
        uri, ref = template.format(**TEMPLATE_VARIABLES), {"type": "ref/resource", "uri": template}
        assert_same(direct.read_resource(uri), proxied.read_resource(uri), client_spec)
        for completion_arguments in TEMPLATE_VARIABLES.items():
            assert_same(
                direct.complete(ref, *completion_arguments),
                proxied.complete(ref, *completion_arguments),
                client_spec,
            )


def test_tool_results_and_linked_resources_match(clients, client_spec, transport):
    direct, proxied = clients
    tools = index_by_name(direct.list_tools())
    assert tools.keys() - EXCLUDED_TOOLS == TOOL_ARGUMENTS.keys()

    for name in filter_comparable(tools, transport):
        for arguments in TOOL_ARGUMENTS[name]:
            input_request, result = call_with_input(direct, "", name, arguments)
            relayed_request, relayed = call_with_input(proxied, PREFIX, name, arguments)

            assert relayed_request == adapt_to_era(client_spec, input_request)
            assert_same(result, relayed, client_spec)
            for uri in (block["uri"] for block in result["content"] if "uri" in block):
                assert_same(direct.read_resource(uri), proxied.read_resource(uri), client_spec)


def test_gzip_tool_link_resolves_to_the_data(clients):
    for client, prefix in zip(clients, ["", PREFIX], strict=True):
        [link] = client.call_tool(f"{prefix}gzip-file-as-resource", GZIP_ARGUMENTS)["content"]

        [content] = client.read_resource(link["uri"])["contents"]

        assert gzip.decompress(base64.b64decode(content["blob"])) == b"Hello"
