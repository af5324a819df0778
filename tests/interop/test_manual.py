"""Tests the manual: its example configurations, transcripts, links and reference coverage.

A transcript is a `console` block. `…` in its output matches any text, and a command must exit with
status 0 unless `echo $?` follows it. In a guide, a `toml` block that starts with a `# PATH` comment
is appended to that file, and a `json` block is written to `request.json`.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from dataclasses import dataclass

import jsonschema
import pytest
import tomli_w

from harness.paths import ROOT, build_environment
from harness.process import Process

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
# Servers that the examples refer to without defining them.
IMPLIED_SERVERS = {name: {"command": "x"} for name in ["db", "files", "git", "github", "sample"]}
DEFAULT_ADDRESS = "127.0.0.1:8700"
# Output that differs between runs: timestamps, chain ids and durations.
VARIABLE_OUTPUT = re.compile(
    r"\d{4}-\d\d-\d\d[T ][\d:.]+Z?|\b[0-9a-f]{12}(?=-\d)|[\d.]+ m?s\b|(?<= )\d+\.\d(?= )"
)


@dataclass
class Step:
    command: str
    expected_output: str
    expected_status: int = 0


def find_code_blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(), re.M | re.S)


def parse_transcript(transcript):
    steps = []
    for command, output in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", transcript, re.M):
        if command == "echo $?":
            steps[-1].expected_status = int(output)
        else:
            steps.append(Step(command, output))
    return steps


def find_readme_commands():
    """Returns the argument list of each line in the README's `sh` blocks."""
    lines = "".join(find_code_blocks(README, "sh")).splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def find_cargo_command(subcommand):
    [arguments] = [command for command in find_readme_commands() if command[1] == subcommand]
    return arguments


def normalize_output(text):
    return re.sub(" +", " ", VARIABLE_OUTPUT.sub("*", text))


def assert_output_matches(step, output):
    for fragment in re.split("…|\n", normalize_output(step.expected_output)):
        assert fragment.strip() in normalize_output(output), f"$ {step.command}\n{output}"


def run_step(step, home, stderr=None):
    env = build_environment(home)
    env["PATH"] = f"{home / 'bin'}{os.pathsep}{env['PATH']}"
    command = ["bash", "-c", step.command]
    result = subprocess.run(
        command, cwd=home, env=env, text=True, stdout=subprocess.PIPE, stderr=stderr
    )
    assert result.returncode == step.expected_status, f"$ {step.command}\n{result.stdout}"
    assert_output_matches(step, result.stdout.replace(str(home), "~"))


@contextlib.contextmanager
def run_gateway(binary, arguments, directory):
    """Runs the gateway on a free port, and checks that it shuts down with status 0."""
    gateway = Process("serve", [binary, *arguments, "--listen", "127.0.0.1:0"], directory)
    try:
        yield gateway
        assert gateway.terminate() == 0
    finally:
        gateway.kill()


def collect_example_configs():
    examples = [(page, text) for page in PAGES for text in find_code_blocks(page, "toml")]
    files = [ROOT / "gateway.toml", *ROOT.glob("deploy/**/gateway.toml")]
    examples += [(file, file.read_text()) for file in files]
    return [pytest.param(text, id=page.stem) for page, text in examples]


def collect_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def binary(pytestconfig):
    return pytestconfig.getoption("binary")


@pytest.fixture(scope="module")
def schema(binary):
    return json.loads(subprocess.check_output([binary, "schema"]))


@pytest.fixture
def home(binary, tmp_path):
    """A home directory with `bin/trunkline` and a Cursor configuration that has one server."""
    (tmp_path / ".cursor").mkdir()
    servers = {"everything": {"command": "mcp-server-everything"}}
    (tmp_path / ".cursor/mcp.json").write_text(json.dumps({"mcpServers": servers}))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/trunkline").symlink_to(binary)
    return tmp_path


@pytest.mark.parametrize("example", collect_example_configs())
def test_example_config_is_valid(binary, schema, tmp_path, example):
    config = json.loads(json.dumps(tomllib.loads(example), default=str))
    jsonschema.validate(config, schema)
    servers = config.setdefault("servers", {})
    for name, implied_server in IMPLIED_SERVERS.items():
        if "url" not in servers.get(name, {}):
            servers[name] = implied_server | servers.get(name, {})
    if "listen" in config:
        config.setdefault("auth", {})
    (tmp_path / "gateway.toml").write_text(tomli_w.dumps(config))
    command = [binary, "check", "--no-secrets", "--strict"]
    subprocess.run(command, cwd=tmp_path, env=build_environment(tmp_path), check=True)


def test_schema_rejects_invalid_server_settings(schema):
    for invalid_server in [{"comand": "x"}, {"args": "x"}, {"isolation": "none"}]:
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"servers": {"a": invalid_server}}, schema)


def test_reference_documents_every_key(schema):
    reference = (ROOT / "docs/configuration.md").read_text()
    keys = {key for table in schema["definitions"].values() for key in table.get("properties", {})}
    assert [key for key in keys if not re.search(rf"[`.]{key}\b|\n{key} = ", reference)] == []


def test_reference_documents_every_command_and_flag(binary):
    reference = (ROOT / "docs/commands.md").read_text() + (ROOT / "docs/audit.md").read_text()

    def assert_documented(command_path):
        usage = subprocess.check_output([binary, *command_path, "--help"], text=True)
        flags = set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", usage, re.M)) - {"--help"}
        assert [name for name in [*command_path, *flags] if name not in reference] == []
        subcommands = usage.partition("Commands:\n")[2].partition("\n\n")[0]
        for subcommand in set(re.findall(r"^  (\w+)", subcommands, re.M)) - {"help"}:
            assert_documented([*command_path, subcommand])

    assert_documented([])


def test_relative_links_resolve():
    broken_links = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)# ]*)#?([^) ]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in collect_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert not broken_links, "\n".join(broken_links)


def test_bash_completion_completes_host_name(binary):
    script = subprocess.check_output([binary, "completions", "bash"], text=True)
    script += "\nCOMP_WORDS=(trunkline install cu); COMP_CWORD=2; _trunkline trunkline cu install"
    output = subprocess.check_output(["bash", "-c", f"{script}; echo $COMPREPLY"], text=True)
    assert output == "cursor\n"


def test_readme_transcripts_match_output(home):
    steps = parse_transcript("".join(find_code_blocks(README, "console")))
    assert len(steps) + len(find_readme_commands()) > 8
    for step in steps:
        run_step(step, home)


def test_readme_has_no_untested_shell_command():
    """`.ci/run` runs `cargo test`, and the next two tests run the other commands."""
    assert ["cargo", "test"] in find_readme_commands()
    commands = sorted(" ".join(arguments[:2]) for arguments in find_readme_commands())
    assert commands == ["cargo install", "cargo run", "cargo test"]


@pytest.mark.full
def test_readme_cargo_install_installs_binary(tmp_path):
    """Uses the debug profile, which still compiles the crate again."""
    options = ["--debug", "--offline", "--quiet", "--root", tmp_path]
    subprocess.run(find_cargo_command("install") + options, cwd=ROOT, check=True)
    assert (tmp_path / "bin/trunkline").exists()


def test_readme_cargo_run_serves_sample_config(binary, tmp_path):
    """Passes the arguments after `--` to the binary under test instead of building another."""
    shutil.copy(ROOT / "gateway.toml", tmp_path)
    arguments = find_cargo_command("run")
    with run_gateway(binary, arguments[arguments.index("--") + 1 :], tmp_path) as gateway:
        gateway.wait_for_log("server `sample` is ready")


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_guide_transcripts_match_output(binary, home, guide):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", guide.read_text(), re.M | re.S)
    assert any(language == "console" for language, _ in blocks)
    address = DEFAULT_ADDRESS
    with contextlib.ExitStack() as gateways:
        for language, text in blocks:
            if language == "toml" and (path := re.match(r"# (?:~/)?(\S+\.toml)\n", text)):
                with open(home / path[1], "a") as config_file:
                    config_file.write(text)
            elif language == "json":
                (home / "request.json").write_text(text)
            elif language == "console":
                for step in parse_transcript(text):
                    if step.command == "trunkline serve":
                        gateway = gateways.enter_context(run_gateway(binary, ["serve"], home))
                        log_match = gateway.wait_for_log(r"serving http://(\S+)/mcp")
                        address = log_match[1]
                        log_line = log_match.string.replace(address, DEFAULT_ADDRESS)
                        assert_output_matches(step, log_line)
                    else:
                        step.command = step.command.replace(DEFAULT_ADDRESS, address)
                        run_step(step, home, stderr=subprocess.STDOUT)
