"""The console, in Chromium. If SCREENSHOTS names a directory, each page is saved there."""

import itertools
import json
import os
from urllib.parse import urlsplit

import pytest

from harness import upstreams
from harness.browser import Browser
from harness.clients import SDK_CLIENTS, RpcError

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def deployment(create_deployment):
    config = {
        "admin": {"address": "127.0.0.1:0"},
        "audit": {"record": "results"},
        "servers": {
            "everything": upstreams.build_npx_config("@modelcontextprotocol/server-everything"),
            "broken": {"command": "sh", "args": ["-c", f"echo '{MARKUP}' >&2; exit 3"]},
        },
        "profiles": {"staff": {"groups": ["engineering"], "deny": ["everything/get-env"]}},
        "rules": [{"tools": ["everything/get-sum"], "when": "args.a > 100", "action": "deny"}],
    }
    with create_deployment(config) as deployment:
        client = deployment.get_client(SDK_CLIENTS[0], "http")
        client.call_tool("everything__echo", {"message": MARKUP, "password": "hunter22"})
        client.call_tool("everything__get-sum", {"a": 1000, "b": 1})
        with pytest.raises(RpcError):
            client.call_tool("everything__get-env")
        yield deployment


@pytest.fixture(scope="module")
def page(deployment):
    """Yields a `Browser`. Teardown fails on a page error or a request to another origin."""
    with Browser(deployment.home) as browser:
        yield browser
        origin = "http://" + urlsplit(deployment.get_console_url()).netloc
        assert browser("getReport") == {"errors": [], "origins": [origin]}


def test_console_requires_its_token(deployment, page):
    base_url, token = deployment.get_console_url().split("?token=")
    page("goto", base_url + "servers")
    page("typeText", "wrong\n")
    page("waitForVisible", "[role=alert]")
    page("fill", "#token", token)
    page("pressKey", "Enter")
    page("waitForVisible", "h1:text('Servers')")
    assert token not in page("url")


def test_call_is_found_and_opened_by_keyboard(deployment, page):
    page("goto", deployment.get_console_url())
    page("waitForVisible", ".tile:has-text('Refusals') strong:text-is('2')")
    page("pressKey", "2")
    page("waitForURL", "**/calls")
    page("pressKey", "/")
    page("typeText", "echo\n")
    page("waitForURL", "**/calls?tool=echo*")
    page("pressKey", "j")
    page("pressKey", "Enter")
    page("waitForVisible", "h1:text('everything/echo')")
    page_text = page("innerText", "main")
    assert MARKUP in page_text
    assert "[redacted]" in page_text
    assert "hunter22" not in page_text


def test_live_update_shows_new_call_and_keeps_focus(deployment, page):
    page("goto", deployment.get_console_url().replace("/?", "/calls?"))
    page("pressKey", "j")
    focused_link = page("evaluate", "document.activeElement.href")
    deployment.get_client(SDK_CLIENTS[0], "http").call_tool("everything__get-tiny-image")
    page("waitForVisible", "td:text('everything/get-tiny-image')")
    assert page("evaluate", "document.activeElement.href") == focused_link


def test_pages_show_server_status_and_tool_access(deployment, page):
    page("goto", deployment.get_console_url().replace("/?", "/servers?"))
    assert MARKUP in page("innerText", ".server:has-text('failed') pre")
    assert "legacy" in page("innerText", ".server:has-text('running')")
    page("pressKey", "4")
    assert "Nobody" in page("innerText", "tr:has-text('everything/get-env')")
    row = page("innerText", "tr:has-text('everything/get-sum')")
    assert "engineering" in row
    assert "deny on a condition" in row


def test_pages_fit_desktop_and_mobile_viewports_in_both_color_schemes(deployment, page):
    call = json.loads(deployment.run_command("audit", "list", "--json").splitlines()[0])["id"]
    paths = {
        "overview": "",
        "calls": "calls",
        "call": f"calls/{call}",
        "servers": "servers",
        "tools": "tools",
    }
    backgrounds = set()
    for (name, path), (scheme, width) in itertools.product(
        paths.items(), [("light", 1280), ("dark", 390)]
    ):
        page("emulateMedia", {"colorScheme": scheme})
        page("setViewportSize", {"width": width, "height": 860})
        page("goto", deployment.get_console_url().replace("/?", f"/{path}?"))
        assert page("evaluate", "document.documentElement.scrollWidth") <= width, name
        backgrounds.add(page("evaluate", "getComputedStyle(document.body).backgroundColor"))
        if directory := os.environ.get("SCREENSHOTS"):
            page("screenshot", {"path": f"{directory}/{name}-{scheme}.png"})
    assert len(backgrounds) == 2
