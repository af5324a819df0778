"""Every client lists, reads and subscribes to the resources of a server of either era."""

import base64

import pytest

from harness.clients import SDK_CLIENTS, RpcError, get_text
from harness.upstreams import SDK_SERVER_VERSIONS

for_each_server = pytest.mark.parametrize("server", SDK_SERVER_VERSIONS)


def build_template_uri(server):
    return f"library://{server}/pages/{{language}}/{{topic}}"


def test_lists_have_the_resources_and_templates_of_every_server(client):
    resources = {resource["uri"]: resource for resource in client.list_resources()}
    templates = {listed["uriTemplate"]: listed for listed in client.list_templates()}

    for server in SDK_SERVER_VERSIONS:
        assert resources[f"library://{server}/text"]["mimeType"] == "text/plain"
        assert templates[build_template_uri(server)]["description"] == "A page on any topic."


@for_each_server
@pytest.mark.client_matrix
def test_text_and_binary_resources_are_read(client, server):
    text_uri, binary_uri = f"library://{server}/text", f"library://{server}/binary"

    [text_content], [binary_content] = (
        client.read_resource(text_uri)["contents"],
        client.read_resource(binary_uri)["contents"],
    )

    assert (text_content["uri"], text_content["text"]) == (text_uri, f"Grüße from {server}")
    assert (binary_content["uri"], base64.b64decode(binary_content["blob"])) == (
        binary_uri,
        b"\x00\xff" + server.encode(),
    )


@for_each_server
@pytest.mark.client_matrix
def test_template_uri_is_routed_to_its_server(client, server):
    [page] = client.read_resource(build_template_uri(server).format(language="en", topic="rain"))[
        "contents"
    ]

    assert page["text"] == f"{server} writes about rain in en"


@for_each_server
@pytest.mark.client_matrix
def test_template_variable_completion_uses_its_context(client, server):
    ref = {"type": "ref/resource", "uri": build_template_uri(server)}

    result = client.complete(ref, "topic", "te", {"language": "de"})

    assert result["completion"]["values"] == ["tee", server, build_template_uri(server)]


def test_unknown_resource_has_the_error_code_of_the_clients_era(client):
    with pytest.raises(RpcError) as unknown:
        client.read_resource("library://nobody/text")

    # The TypeScript SDK 2.x reports either code as the modern one.
    is_modern = client.spec.era == "modern" or client.spec.program == "typescript2"
    assert unknown.value.code == (-32602 if is_modern else -32002)


def wait_for_updated_uris(subscription, count):
    return [event["uri"] for event in subscription.wait_for_events("updated", count)]


@for_each_server
@pytest.mark.client_matrix
def test_subscriber_receives_updates_until_it_unsubscribes(client, server):
    text_uri, binary_uri = f"library://{server}/text", f"library://{server}/binary"
    first = client.subscribe(text_uri)

    for uri in binary_uri, text_uri:
        assert get_text(client.call_tool(f"{server}__notify_updated", {"uri": uri})) == uri
    assert wait_for_updated_uris(first, 1) == [text_uri]

    client.unsubscribe(first)
    second = client.subscribe(binary_uri)

    for uri in text_uri, binary_uri:
        assert get_text(client.call_tool(f"{server}__notify_updated", {"uri": uri})) == uri
    assert wait_for_updated_uris(first, 2) == [text_uri, binary_uri]
    client.unsubscribe(second)


@for_each_server
def test_update_reaches_every_subscribed_client(deployment, server):
    uri = f"library://{server}/text"
    clients = [deployment.get_client(client_spec, "http") for client_spec in SDK_CLIENTS]
    subscriptions = [client.subscribe(uri) for client in clients]

    for unsubscribed_count, client in enumerate(clients):
        assert get_text(client.call_tool(f"{server}__notify_updated", {"uri": uri})) == uri

        for subscription in subscriptions[unsubscribed_count:]:
            assert wait_for_updated_uris(subscription, unsubscribed_count + 1) == [uri] * (
                unsubscribed_count + 1
            )
        client.unsubscribe(subscriptions[unsubscribed_count])
