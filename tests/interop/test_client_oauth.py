"""From a 401 to a tool call, with a real issuer and the official SDK's own OAuth client."""

import json

import pytest

from harness import upstreams
from harness.browser import NODE_ENVIRONMENT
from harness.clients import SDK_CLIENTS, get_text
from harness.paths import SUITE_DIRECTORY
from harness.process import Process


@pytest.fixture(scope="module", params=["jwt", "opaque"])
def deployment(request, create_deployment, tmp_path_factory):
    command = ["node", SUITE_DIRECTORY / "servers" / "issuer.mjs", request.param]
    issuer = Process("issuer", command, tmp_path_factory.mktemp("issuer"), NODE_ENVIRONMENT)
    oidc = {"issuer": issuer.wait_for_log(r"running on (\S+)")[1], "scopes": ["mcp"]}
    if request.param == "opaque":
        oidc |= {"client_id": "gateway", "client_secret": "its secret/+"}
    config = {
        "servers": {
            "everything": upstreams.build_npx_config("@modelcontextprotocol/server-everything")
        },
        "profiles": {
            "echo": {"groups": ["support"], "allow": ["everything/echo"]},
            "sums": {"groups": ["finance"], "allow": ["everything/get-sum"]},
        },
    }
    with create_deployment(config | {"auth": {}}) as deployment:
        deployment.reload_config(
            config | {"auth": {"oidc": oidc | {"audience": [deployment.ensure_serving()]}}}
        )
        yield deployment
    issuer.kill()


def sign_in(deployment, client_spec, user, tool, path=""):
    options = client_spec._asdict() | {
        "url": deployment.ensure_serving() + path,
        "user": user,
        "tool": tool,
    }
    command = ["node", SUITE_DIRECTORY / "clients" / "oauth_client.mjs", json.dumps(options)]
    client = Process(str(client_spec), command, deployment.home, NODE_ENVIRONMENT, parse=json.loads)
    assert client.finish() == 0
    [report] = client.output.find_all(bool)
    assert report["authorizationParams"]["code_challenge_method"] == "S256"
    assert report["authorizationParams"]["resource"] == options["url"]
    return report["tools"], get_text(report["result"])


@pytest.mark.parametrize(
    "client_spec", [sdk for sdk in SDK_CLIENTS if "typescript" in sdk.program], ids=str
)
def test_each_user_signs_in_and_sees_the_tools_of_their_group(deployment, client_spec):
    echo = {"name": "everything__echo", "arguments": {"message": "hello"}}
    assert sign_in(deployment, client_spec, "support", echo) == ([echo["name"]], "Echo: hello")
    add = {"name": "everything__get-sum", "arguments": {"a": 40, "b": 2}}
    tools, result = sign_in(deployment, client_spec, "finance", add, "/sums")
    assert tools == [add["name"]]
    assert "42" in result
