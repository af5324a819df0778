"""The official conformance suite passes through the gateway, as a server and as a client."""

import json
import re
import sys

import pytest

from harness.clients import LEGACY_VERSION, MODERN_VERSION
from harness.paths import NODE_DIRECTORY, SUITE_DIRECTORY
from harness.process import Process

PACKAGE_DIRECTORY = NODE_DIRECTORY / "node_modules" / "@modelcontextprotocol" / "conformance"
FIXTURE_COMMAND = [sys.executable, "-B", str(SUITE_DIRECTORY / "fixture")]
ERA_BY_VERSION = {LEGACY_VERSION: "legacy", MODERN_VERSION: "modern"}
SERVER_SCENARIO_COUNTS = {LEGACY_VERSION: 30, MODERN_VERSION: 37}
CLIENT_SCENARIO_COUNTS = {LEGACY_VERSION: 18, MODERN_VERSION: 32}

MISSING_KEY_REASON = "requires the key `user_name`, but a legacy server's input request has no key"
MISSING_ROOTS_REASON = (
    "requires `roots/list`, which a legacy server is not offered for HTTP clients"
)

# For each protocol version, the scenarios that cannot pass when the fixture uses the other era.
INAPPLICABLE = {
    LEGACY_VERSION: {},
    MODERN_VERSION: {
        "input-required-result-basic-elicitation": MISSING_KEY_REASON,
        "input-required-result-ignore-extra-params": MISSING_KEY_REASON,
        "input-required-result-basic-list-roots": MISSING_ROOTS_REASON,
        "input-required-result-multiple-input-requests": MISSING_ROOTS_REASON,
    },
}


@pytest.fixture(params=["http", "stdio"])
def upstream(request, tmp_path):
    """The fixture's `[servers.NAME]` table."""
    if request.param == "stdio":
        yield {"command": FIXTURE_COMMAND[0], "args": [*FIXTURE_COMMAND[1:], "stdio"]}
        return
    server = Process("fixture", [*FIXTURE_COMMAND, "0"], tmp_path)
    try:
        yield {"url": server.wait_for_log(r"listening on (\S+)")[1]}
    finally:
        server.kill()


@pytest.mark.parametrize("era", ERA_BY_VERSION.values())
@pytest.mark.parametrize("revision", ERA_BY_VERSION)
def test_required_server_scenarios_pass(create_deployment, upstream, revision, era):
    def run_server_scenarios(*arguments):
        with create_deployment(
            {"servers": {"fixture": upstream | {"prefix": "", "protocol": era}}}
        ) as deployment:
            return run_suite(
                ["server", "--url", deployment.ensure_serving(), *arguments], deployment.home
            )

    scenarios = read_required_scenarios(revision)
    assert len(scenarios) == SERVER_SCENARIO_COUNTS[revision]

    checks = run_server_scenarios("--requirements", revision)
    if "command" in upstream and (revision, era) == (MODERN_VERSION, "legacy"):
        # The suite abandons calls that are suspended on an input request. While such a call is in
        # flight, a legacy stdio server's next input request cannot be attributed to one stateless
        # client, and is rejected by design. Each failed scenario is therefore rerun alone, against
        # a new gateway.
        for name in scenarios:
            if list_failures(checks.get(name)):
                checks[name] = run_server_scenarios(
                    "--scenario", name, "--spec-version", revision
                ).get(name)

    failed = {name: lines for name in scenarios if (lines := list_failures(checks.get(name)))}
    expected_failures = {} if era == ERA_BY_VERSION[revision] else INAPPLICABLE[revision]
    unexpected_results = [
        f"{name}: {line}"
        for name in failed
        if name not in expected_failures
        for line in failed[name]
    ]
    unexpected_results += [
        f"{name}: is in INAPPLICABLE, but passed"
        for name in expected_failures
        if name not in failed
    ]
    if unexpected_results:
        pytest.fail("\n".join(unexpected_results), pytrace=False)


@pytest.mark.parametrize("revision", ERA_BY_VERSION)
def test_required_client_scenarios_pass(create_deployment, revision):
    scenarios = read_required_scenarios(revision, "client")
    assert len(scenarios) == CLIENT_SCENARIO_COUNTS[revision]
    with create_deployment({"servers": {}}) as deployment:
        script = SUITE_DIRECTORY / "clients" / "conformance_client.py"
        client_command = f"{sys.executable} -B {script} {deployment.binary}"
        # Run sequentially, because some scenarios measure the client's timing.
        for name in scenarios:
            arguments = ["--scenario", name, "--spec-version", revision]
            checks = run_suite(["client", "--command", client_command, *arguments], deployment.home)
    failed = [f"{name}: {line}" for name in scenarios for line in list_failures(checks.get(name))]
    if failed:
        pytest.fail("\n".join(failed), pytrace=False)


def read_required_scenarios(revision, role="server"):
    """Returns the scored scenarios for `role`. The suite also runs unscored ones."""
    requirements = (PACKAGE_DIRECTORY / "requirements" / f"{revision}.yaml").read_text()
    section = re.search(rf"^{role}:\n((?: +- .+\n)+)", requirements, re.MULTILINE)[1]
    return re.findall(r"- (\S+)", section)


def run_suite(arguments, home):
    """Runs the conformance suite and returns the checks in `home/results`, by scenario name."""
    results = home / "results"
    command = ["node", PACKAGE_DIRECTORY / "dist" / "index.js"]
    suite = Process("conformance", [*command, *arguments, "-o", results], home)
    suite.finish()
    checks = {}
    for file in results.rglob("checks.json"):
        directory = file.parent.relative_to(results).as_posix()
        scenario = re.fullmatch(r"(?:server-)?(.+)-\d{4}-\d\d-\d\dT.+", directory)[1]
        checks[scenario] = json.loads(file.read_text())
    return checks


def list_failures(checks):
    """Includes warnings, which is how the suite reports lost notifications and wrong codes."""
    if not checks:
        return ["no checks were recorded"]
    return [
        f"{check['status']} {check['id']}: {check.get('errorMessage') or check['description']}"
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
