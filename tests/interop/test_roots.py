"""A server receives the client's roots if the client uses stdio or the server is modern."""

import re

import pytest

from harness import upstreams
from harness.clients import MODERN_VERSION, SDK_CLIENTS, get_error_text, get_text
from harness.upstreams import SDK_SERVER_VERSIONS

FILESYSTEM_CONFIG = {
    "servers": {"files": upstreams.build_npx_config("@modelcontextprotocol/server-filesystem")}
}
ROOTS_UPDATED_PATTERN = re.compile("Updated allowed directories from MCP roots")


@pytest.fixture
def directories(tmp_path):
    """Two directories, each with a `note.txt` that contains the directory's name."""
    directories = [tmp_path.resolve() / name for name in ("first", "second")]
    for directory in directories:
        directory.mkdir()
        (directory / "note.txt").write_text(directory.name)
    return directories


@pytest.mark.client_matrix
def test_server_receives_the_current_roots(
    create_deployment, sdk_servers, client_spec, transport, directories
):
    first, second = directories
    servers_with_roots = [
        name
        for name in SDK_SERVER_VERSIONS
        if transport == "stdio" or SDK_SERVER_VERSIONS[name] == MODERN_VERSION
    ]
    with create_deployment(
        {"servers": {name: sdk_servers[name] for name in servers_with_roots}}
    ) as deployment:
        client = deployment.connect_client(
            client_spec, deployment.get_target(transport), roots=[first]
        )
        for server in servers_with_roots:
            assert get_text(client.call_tool(f"{server}__list_roots")) == first.as_uri()

        client.change_roots([second, first])

        for server in servers_with_roots:
            assert (
                get_text(client.call_tool(f"{server}__list_roots"))
                == f"{second.as_uri()} {first.as_uri()}"
            )


@pytest.mark.parametrize("server", ["sdk1_stdio", "sdk1_http"])
def test_shared_legacy_server_cannot_list_roots(deployment, client_spec, server):
    assert "roots" in get_error_text(
        deployment.get_client(client_spec, "http").call_tool(f"{server}__list_roots")
    )


def read_note(client, directory):
    return client.call_tool("files__read_text_file", {"path": str(directory / "note.txt")})


def wait_for_updates(client, count):
    """Waits for `count` log lines in which the server reports that it has applied new roots."""
    client.log.wait_for_items("updates of the roots", ROOTS_UPDATED_PATTERN.search, count)


@pytest.mark.client_matrix
def test_server_filesystem_takes_its_directories_from_the_roots(
    create_deployment, client_spec, directories
):
    with create_deployment(FILESYSTEM_CONFIG) as deployment:
        # The first gateway fills the catalog cache, and the second starts from it.
        clients = []
        for root in directories:
            clients.append(
                deployment.connect_client(client_spec, deployment.get_stdio_target(), roots=[root])
            )
            clients[-1].list_tools()

        for client, root, other in zip(clients, directories, reversed(directories), strict=True):
            # The server requests roots at startup. A modern client can receive that request only
            # during a call, and the first call may have ended by then.
            for _ in range(2):
                client.call_tool("files__list_allowed_directories")
            wait_for_updates(client, 1)

            assert get_text(read_note(client, root)) == root.name
            assert "Access denied" in get_error_text(read_note(client, other))


@pytest.mark.client_matrix
@pytest.mark.parametrize(
    "client_spec", [sdk for sdk in SDK_CLIENTS if sdk.era == "legacy"], ids=str
)
def test_server_filesystem_applies_a_roots_change(create_deployment, client_spec, directories):
    first, second = directories
    with create_deployment(FILESYSTEM_CONFIG) as deployment:
        client = deployment.connect_client(
            client_spec, deployment.get_stdio_target(), roots=[first]
        )
        client.list_tools()
        wait_for_updates(client, 1)

        client.change_roots([second])

        wait_for_updates(client, 2)
        assert get_text(read_note(client, second)) == "second"
        assert "Access denied" in get_error_text(read_note(client, first))
