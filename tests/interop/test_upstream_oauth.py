"""OAuth login to an official SDK server, with a real issuer and a real browser."""

import base64
import hashlib
import json
import re
import secrets
import time
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.browser import Browser
from harness.clients import get_text
from harness.cluster import Cluster, RawHttpClient
from harness.collector import Collector
from harness.oauth import submit_field

BASE_CONFIG = {"audit": {"record": "results"}, "admin": {"address": "127.0.0.1:0"}}


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


def send_modern_request(url, method, credential=None, name=None):
    """Sends a modern request and returns its result."""
    meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
    params = {"_meta": {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}}
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    headers |= {"mcp-protocol-version": meta["protocolVersion"], "mcp-method": method}
    if name:
        params["name"] = headers["mcp-name"] = name
    if credential:
        headers["authorization"] = f"Bearer {credential}"
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as response:
        return json.load(response)["result"]


def obtain_access_token(browser, issuer, gateway, user):
    """Runs the authorization code flow at `issuer` as `user`, and returns the access token."""
    verifier = secrets.token_urlsafe(32)
    digest = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    common_params = {"client_id": "gateway", "redirect_uri": f"{issuer.url}/oauth/callback"}
    common_params["resource"] = gateway
    authorization_params = {
        "response_type": "code",
        "scope": "mcp",
        "login_hint": user,
        "code_challenge": digest,
    }
    query = urllib.parse.urlencode(
        common_params | authorization_params | {"code_challenge_method": "S256"}
    )
    browser("goto", f"{issuer.url}/auth?{query}")
    form = {"grant_type": "authorization_code", "code_verifier": verifier}
    form |= {"code": re.search("code=([^&]+)", browser("url"))[1], "client_secret": "its secret/+"}
    body = urllib.parse.urlencode(common_params | form).encode()
    with urllib.request.urlopen(f"{issuer.url}/token", body) as response:
        return json.load(response)["access_token"]


def assert_no_token_leaks(deployment, issuer, collector):
    lines = issuer.log.find_all(lambda line: line.startswith("issued"))
    tokens = {token for line in lines for token in line.split()[2:]} - {"undefined"}
    files = [file for file in (deployment.home / "state").rglob("*") if file.is_file()]
    outputs = [deployment.get_log_text(), *(file.read_text("latin-1") for file in files)]
    outputs.append(
        str(collector.spans.wait_for_items("a call's span", lambda span: "whoami" in str(span)))
    )
    outputs.append(str(collector.spans.find_all(bool)))
    console_url = urllib.parse.urlsplit(deployment.get_console_url())
    call_ids = [
        json.loads(line)["id"]
        for line in deployment.run_command("audit", "list", "--json").splitlines()
    ]
    for path in ["", "servers", "tools", "calls", "metrics", *(f"calls/{id}" for id in call_ids)]:
        headers = {"authorization": f"Bearer {console_url.query.removeprefix('token=')}"}
        page = urllib.request.Request(f"http://{console_url.netloc}/{path}", headers=headers)
        with urllib.request.urlopen(page) as response:
            outputs.append(response.read().decode())
    assert len(tokens) >= 4
    assert "[secret]" in "".join(outputs)
    assert [token for token in tokens if token in "".join(outputs)] == []
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}


def test_each_caller_uses_own_upstream_account(create_deployment, oauth_servers, collector):
    gateway_issuer = oauth_servers.start_issuer("jwt")
    upstream_issuer = oauth_servers.start_issuer("opaque")
    server = {
        "url": oauth_servers.start_resource_server(upstream_issuer).url,
        "oauth": {"grant": "per-caller"},
    }
    config = BASE_CONFIG | {"servers": {"s": server}, "telemetry": {"otlp_endpoint": collector.url}}
    with (
        create_deployment(config | {"auth": {}}) as deployment,
        Browser(deployment.home) as browser_a,
        Browser(deployment.home) as browser_b,
    ):
        url = deployment.ensure_serving()
        oidc = {"issuer": gateway_issuer.url, "audience": [url]}
        oidc |= {"client_id": "gateway", "client_secret": "its secret/+"}
        keys = {"b": {"sha256": hashlib.sha256(b"key-of-b").hexdigest()}}
        deployment.reload_config(config | {"auth": {"oidc": oidc, "keys": keys}})
        token_a = obtain_access_token(browser_a, gateway_issuer, url, "a")
        token_c = obtain_access_token(browser_b, gateway_issuer, url, "c")

        def list_tool_names(credential):
            tools = send_modern_request(url, "tools/list", credential)["tools"]
            return [tool["name"] for tool in tools]

        def call_tool(credential, name):
            return get_text(send_modern_request(url, "tools/call", credential, name))

        def get_connect_url(credential):
            return call_tool(credential, "s__connect").split()[-1]

        browser_b("goto", get_connect_url(token_a))
        browser_b("waitForVisible", "text=made for someone else")
        browser_a("goto", get_connect_url("key-of-b"))
        submit_field(browser_a, "key", token_a)
        browser_a("waitForVisible", "text=not the key")
        assert not (deployment.home / "state" / "logins").exists()
        assert list_tool_names(token_a) == list_tool_names("key-of-b") == ["s__connect"]

        browser_a("goto", get_connect_url(token_a))
        submit_field(browser_a, "user", "first")
        browser_b("goto", get_connect_url("key-of-b"))
        submit_field(browser_b, "key", "key-of-b")
        submit_field(browser_b, "user", "second")
        for browser, credential, user in [
            (browser_a, token_a, "first"),
            (browser_b, "key-of-b", "second"),
        ]:
            browser("waitForVisible", "text=s is connected")
            assert list_tool_names(credential) == ["s__whoami", "s__disconnect"]
            assert call_tool(credential, "s__whoami").split()[0] == user
        assert "has revoked" in call_tool(token_a, "s__disconnect")
        assert list_tool_names(token_a) == list_tool_names(token_c) == ["s__connect"]
        assert list_tool_names("key-of-b") != ["s__connect"]
        assert_no_token_leaks(deployment, upstream_issuer, collector)


def test_two_processes_share_one_refresh_of_a_rotating_token(
    create_deployment, oauth_servers, collector
):
    issuer = oauth_servers.start_issuer("opaque", token_ttl_seconds=8)
    servers = {"s": {"url": oauth_servers.start_resource_server(issuer).url}}
    config = BASE_CONFIG | {"servers": servers, "telemetry": {"otlp_endpoint": collector.url}}
    with create_deployment(config) as deployment, Browser(deployment.home) as browser:
        urls = [deployment.ensure_serving(), deployment.start_second_gateway()]
        assert "trunkline login s" in deployment.get_log_text()
        login = deployment.start_command("login", "s")
        browser("goto", login.wait_for_log(r"http://\S+")[0])
        submit_field(browser, "user", "me")
        browser("waitForVisible", "text=is signed in")
        assert login.finish() == 0

        time.sleep(8)
        with ThreadPoolExecutor(100) as pool:
            results = pool.map(
                lambda url: send_modern_request(url, "tools/call", None, "s__whoami"), urls * 50
            )
        assert [get_text(result).split()[0] for result in results] == ["me"] * 100
        assert len(issuer.log.find_all(lambda line: line.startswith("issued refresh_token"))) == 1
        assert_no_token_leaks(deployment, issuer, collector)


def test_account_connected_at_one_replica_works_at_all(create_deployment, oauth_servers):
    issuer = oauth_servers.start_issuer("opaque")
    server = {
        "url": oauth_servers.start_resource_server(issuer).url,
        "oauth": {"grant": "per-caller"},
    }
    with (
        Cluster() as cluster,
        Browser(cluster.open(create_deployment, {"s": server}).deployments[0].home) as page,
    ):
        caller = RawHttpClient("a")
        page("goto", get_text(caller.call_tool(cluster.ports[0], "s__connect", {})).split()[-1])
        submit_field(page, "key", "key-of-a")
        submit_field(page, "user", "first")
        page("waitForVisible", "text=s is connected")
        for index, port in enumerate(cluster.ports):
            assert get_text(caller.call_tool(port, "s__whoami", {})).split()[0] == "first"
            assert cluster.replicas[index].terminate() == 0
        assert [
            deployment
            for deployment in cluster.deployments
            if (deployment.home / "state/logins").exists()
        ] == []
