"""Imports each host's configuration, calls a real server through the gateway and uninstalls."""

import json
import os
import re
import subprocess
import tomllib

import pytest
import tomli_w

from harness import upstreams
from harness.clients import ClientSpec, get_text
from harness.paths import build_environment
from harness.sdk_client import SdkClient

PLAIN_VARIABLE, ENV_VARIABLE = "${TEAM}", "${env:TEAM}"
# Maps a host to its configuration file, the key of its server table and its variable syntax.
HOSTS = {
    "claude-desktop": (".config/Claude/claude_desktop_config.json", "mcpServers", None),
    "claude-code": (".claude.json", "mcpServers", PLAIN_VARIABLE),
    "cursor": (".cursor/mcp.json", "mcpServers", ENV_VARIABLE),
    "vscode": (".config/Code/User/mcp.json", "servers", ENV_VARIABLE),
    "windsurf": (".codeium/windsurf/mcp_config.json", "mcpServers", ENV_VARIABLE),
    "codex": (".codex/config.toml", "mcp_servers", None),
    "gemini": (".gemini/settings.json", "mcpServers", "$TEAM"),
    "zed": (".config/zed/settings.json", "context_servers", None),
}
SECRET = 'hunter2 "é" = 7'
CLIENT = ClientSpec("python2", "legacy")


def load_settings(file):
    content = file.read_text()
    return tomllib.loads(content) if file.suffix == ".toml" else json.loads(content)


def save_settings(file, settings):
    file.parent.mkdir(parents=True, exist_ok=True)
    is_toml = file.suffix == ".toml"
    file.write_text(tomli_w.dumps(settings) if is_toml else json.dumps(settings, indent=2))


def snapshot_files(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


def launch_entry(entry, home):
    """Runs `entry` like a desktop host: in `/`, with an unusable PATH and variables expanded."""
    env = {"PATH": "/nonexistent", "HOME": str(home)}
    for name, value in entry.get("env", {}).items():
        env[name] = re.sub(r"\$\{(env:)?TEAM\}", "blue", value)
    env |= dict.fromkeys(entry.get("env_vars", []), "blue")
    assignments = [f"{name}={value}" for name, value in env.items()]
    args = ["-i", "-C", "/", *assignments, entry["command"], *entry["args"]]
    return SdkClient(CLIENT, {"command": "/usr/bin/env", "args": args, "env": {}}, home)


@pytest.fixture
def user_environment(pytestconfig, tmp_path):
    home = tmp_path / "Zoë's home"
    home.mkdir()

    def run_command(*args):
        command = [pytestconfig.getoption("binary"), *args]
        options = {
            "cwd": home,
            "env": build_environment(home),
            "stdout": subprocess.PIPE,
            "text": True,
        }
        return subprocess.run(command, check=True, **options).stdout

    return home, run_command


@pytest.mark.parametrize("name", HOSTS)
def test_import_install_call_and_uninstall(user_environment, name):
    (home, run_command), (path, key, variable) = user_environment, HOSTS[name]
    program = os.path.basename(upstreams.build_everything_config()["command"])
    server = {"command": program, "env": {"API_KEY": SECRET, "TEAM": variable or "blue"}}
    if name == "codex":
        server = {"command": program, "env": {"API_KEY": SECRET}, "env_vars": ["TEAM"]}
    settings = {"theme": "dark", key: {"every thing": server}}
    save_settings(home / path, settings)

    def dry_run_then_run(*args):
        before = snapshot_files(home)
        output = run_command(*args, "--dry-run")
        assert ("\n+" in output, "hunter2" in output, snapshot_files(home)) == (True, False, before)
        run_command(*args)

    dry_run_then_run("import")
    dry_run_then_run("install", name)
    installed = load_settings(home / path)
    assert list(installed[key]) == ["trunkline"]
    assert all(
        b"hunter2" not in (home / f).read_bytes() for f in [path, ".config/trunkline/gateway.toml"]
    )

    client = launch_entry(installed[key]["trunkline"], home)
    try:
        server_environment = json.loads(get_text(client.call_tool("every_thing__get-env", {})))
    finally:
        client.close()
    assert (server_environment["API_KEY"], server_environment["TEAM"]) == (SECRET, "blue")

    save_settings(home / path, installed | {"theme": "light"})
    dry_run_then_run("uninstall", name)
    assert load_settings(home / path) == settings | {"theme": "light"}
