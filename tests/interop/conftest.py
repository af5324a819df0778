"""Command-line options and shared fixtures.

A test that takes `client` runs once for each SDK client on each transport, and one that takes
`any_client` also runs with the Inspector. Both connect to `deployment`, which has every real server
and is shared by the whole run. A module that needs another gateway.toml overrides `deployment`,
using `create_deployment`.

Without --full, a test marked `client_matrix` runs only with `DEFAULT_COMBINATIONS`.
"""

import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import upstreams  # noqa: E402
from harness.clients import (  # noqa: E402
    DEFAULT_COMBINATIONS,
    INSPECTOR_CLIENTS,
    SDK_CLIENTS,
    TRANSPORTS,
    ClientSpec,
)
from harness.deployment import Deployment  # noqa: E402
from harness.oauth import OAuthServers  # noqa: E402
from harness.paths import build_environment  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--binary", type=Path, required=True, help="the gateway to test")
    parser.addoption("--previous-binary", type=Path, help="the previous release's gateway")
    parser.addoption("--catalogs", type=Path, help="a directory of recorded catalogs")
    parser.addoption("--full", action="store_true", help="run the slow tests too")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if (
            item.get_closest_marker("client_matrix")
            and get_combination(item.callspec.params) not in DEFAULT_COMBINATIONS
        ):
            item.add_marker("full")
    if not config.getoption("full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


def get_combination(params):
    """Returns a test's `(client_spec, transport)`. The transport defaults to stdio."""
    [client_spec] = [value for value in params.values() if isinstance(value, ClientSpec)]
    return client_spec, params.get("transport", "stdio")


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture(params=SDK_CLIENTS, ids=str)
def client_spec(request):
    return request.param


@pytest.fixture
def client(deployment, client_spec, transport):
    return deployment.get_client(client_spec, transport)


@pytest.fixture(params=SDK_CLIENTS + INSPECTOR_CLIENTS, ids=str)
def any_client(request, deployment, transport):
    return deployment.get_client(request.param, transport)


@pytest.fixture(scope="session")
def create_deployment(pytestconfig, tmp_path_factory):
    """Returns a factory for a `Deployment` in a new temporary home directory."""

    def create(config, env=None, binary=None):
        binary = binary or pytestconfig.getoption("binary")
        return Deployment(binary, tmp_path_factory.mktemp("home"), config, env)

    return create


@pytest.fixture
def oauth_servers(tmp_path):
    with OAuthServers(tmp_path) as servers:
        yield servers


@pytest.fixture(scope="session")
def sdk_servers(tmp_path_factory):
    """The `[servers]` tables of `upstreams.SDK_SERVER_VERSIONS`."""
    home = tmp_path_factory.mktemp("sdk_servers")
    with (
        upstreams.PythonHttpServer("sdk2", home) as sdk2,
        upstreams.PythonHttpServer("sdk1", home) as sdk1,
    ):
        yield {
            "sdk2_stdio": upstreams.build_python_config("sdk2"),
            "sdk2_http": sdk2.config,
            "sdk1_stdio": upstreams.build_python_config("sdk1"),
            "sdk1_http": sdk1.config,
        }


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A git repository with one commit, for the filesystem and git servers."""
    directory = tmp_path_factory.mktemp("project")
    (directory / "note.txt").write_text("Grüße, 世界\n", encoding="utf-8")
    git = ["git", "-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
    for args in ["init", "-q"], ["add", "note.txt"], ["commit", "-q", "-m", "Add a note"]:
        subprocess.run(git + args, cwd=directory, env=build_environment(directory), check=True)
    return directory


@pytest.fixture(scope="session")
def deployment(create_deployment, sdk_servers, project):
    filesystem_config = upstreams.build_npx_config(
        "@modelcontextprotocol/server-filesystem", project
    )
    servers = sdk_servers | {
        "everything": upstreams.build_npx_config("@modelcontextprotocol/server-everything"),
        "files": filesystem_config | {"deny": ["write_file"]},
        "git": upstreams.build_uvx_config("mcp-server-git", "--repository", project),
    }
    with create_deployment({"servers": servers}) as deployment:
        deployment.ensure_serving()
        yield deployment
