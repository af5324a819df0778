"""Two instances of server-everything list the same URIs, and a client can read from both."""

import base64
import gzip
from uuid import uuid4

import pytest

from harness import upstreams

pytestmark = pytest.mark.client_matrix


@pytest.fixture(scope="module")
def deployment(create_deployment):
    servers = {
        "first": upstreams.build_everything_config(),
        "second": upstreams.build_everything_config(),
    }
    with create_deployment({"servers": servers}) as deployment:
        deployment.ensure_serving()
        yield deployment


def add_namespace(uri):
    return uri.replace("demo://", "demo://second.trunkline.invalid/")


def assert_listed_for_both_servers(uris):
    original_uris = [uri for uri in uris if uri.startswith("demo://resource/")]
    assert (
        sorted(uris) == sorted(original_uris + [add_namespace(uri) for uri in original_uris]) != []
    )


def list_static_uris(client):
    return [
        resource["uri"] for resource in client.list_resources() if "/static/" in resource["uri"]
    ]


def test_second_servers_uris_are_namespaced(client):
    assert_listed_for_both_servers(list_static_uris(client))
    assert_listed_for_both_servers(
        [template["uriTemplate"] for template in client.list_templates()]
    )


def test_namespaced_resource_is_read_under_its_namespaced_uri(client):
    uri = list_static_uris(client)[0]

    [first], [second] = (
        client.read_resource(uri)["contents"],
        client.read_resource(add_namespace(uri))["contents"],
    )

    assert first["uri"] == uri
    assert second == first | {"uri": add_namespace(uri)}


def test_namespaced_template_is_expanded_and_completed(client):
    template = add_namespace("demo://resource/dynamic/text/{resourceId}")

    [content] = client.read_resource(template.format(resourceId=5))["contents"]
    result = client.complete({"type": "ref/resource", "uri": template}, "resourceId", "5")

    assert content["uri"] == template.format(resourceId=5)
    assert content["text"].startswith("Resource 5:")
    assert result["completion"]["values"] == ["5"]


@pytest.mark.parametrize("order", [("first", "second"), ("second", "first")], ids="-".join)
def test_resource_link_reads_from_its_origin_server(client, order):
    """The servers store different data under one URI. Each link is read twice."""
    name, links = f"{uuid4().hex}.gz", {}
    for server in order:
        arguments = {"name": name, "data": f"data:text/plain,{server}"}
        [link] = client.call_tool(f"{server}__gzip-file-as-resource", arguments)["content"]
        links[server] = link["uri"]
        assert read_gzip_resource(client, link["uri"]) == server

    assert read_gzip_resource(client, add_namespace(f"demo://resource/session/{name}")) == "second"
    assert {server: read_gzip_resource(client, links[server]) for server in order} == {
        s: s for s in order
    }


def read_gzip_resource(client, uri):
    [content] = client.read_resource(uri)["contents"]
    return gzip.decompress(base64.b64decode(content["blob"])).decode()


def test_resource_update_has_the_namespaced_uri(client):
    uri = add_namespace(list_static_uris(client)[0])
    subscription = client.subscribe(uri)

    # Enabling updates sends one immediately. The second call disables them again.
    client.call_tool("second__toggle-subscriber-updates")
    client.call_tool("second__toggle-subscriber-updates")

    assert subscription.wait_for_events("updated", 1)[0]["uri"] == uri
    client.unsubscribe(subscription)
