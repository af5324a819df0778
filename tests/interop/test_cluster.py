"""Replicas behind nginx, with Redis and PostgreSQL."""

import json
import os
import shutil
import signal
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from uuid import uuid4

import pytest

from harness.browser import Browser
from harness.clients import SDK_CLIENTS, get_error_text, get_text
from harness.cluster import CALLER_NAMES, REQUEST_IDS, Cluster, RawHttpClient
from harness.input_responses import build_accept_response
from harness.oauth import submit_field
from harness.services import wait_until
from harness.upstreams import build_python_config

LIMITS = [
    {"tools": ["counter/metered"], "rate": "60/day"},
    {"tools": ["counter/run"], "rate": "100000/min", "concurrent": 100},
]


@pytest.fixture
def cluster(create_deployment):
    with Cluster() as cluster:
        yield cluster.open(create_deployment, {}, limits=LIMITS)


def call_counter(caller, port, tool="run"):
    return caller.call_tool(port, f"counter__{tool}", {"call": next(REQUEST_IDS)})


def count_successes(results):
    return sum(not result.get("isError") for result in results)


def wait_until_all_are_served(outcomes, since):
    """Waits until every caller has a successful call in both eras after the time `since`."""

    def are_all_served():
        served_callers = {
            (outcome.is_legacy, outcome.caller_name)
            for outcome in outcomes
            if outcome.ended_at > since and not outcome.error
        }
        return len(served_callers) == 2 * len(CALLER_NAMES)

    wait_until(are_all_served)


def read_journal_lines(deployment):
    files = deployment.home.glob("state/audit/*.jsonl")
    return [line for file in files for line in file.read_text().splitlines()]


def list_recorded_call_ids(deployment):
    """Returns the argument `call` of each call that `audit list` shows."""
    calls = map(json.loads, deployment.run_command("audit", "list", "--json").splitlines())
    return [call["arguments"].get("call") for call in calls]


def assert_postgres_has_each_record_once(cluster):
    def are_records_equal():
        journals = map(read_journal_lines, cluster.deployments)
        lines = [line for journal in journals for line in journal]
        rows = cluster.postgres.query_rows("SELECT line FROM trunkline_records")
        return sorted(lines) == sorted(rows)

    wait_until(are_records_equal)
    recorded_call_ids = list_recorded_call_ids(cluster.deployments[0])
    assert set(cluster.counting_server.call_ids) <= set(recorded_call_ids)
    cluster.deployments[1].run_command("audit", "verify", "--postgres")


def test_limit_and_block_apply_across_replicas(cluster):
    def call_metered_tool(_):
        return call_counter(RawHttpClient("a"), cluster.proxy_port, "metered")

    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(call_metered_tool, range(200)))
    assert count_successes(results) == len(cluster.counting_server.call_ids) == 60

    cluster.deployments[0].run_command("block", "--caller", "b", "--reason", "left")
    for replica, port in zip(cluster.replicas, cluster.ports, strict=True):
        replica.wait_for_log("1 blocks are in force")
        assert "blocked the caller `b`: left" in str(call_counter(RawHttpClient("b"), port))
    cluster.deployments[2].run_command("unblock", "--caller", "b")
    wait_until(lambda: not call_counter(RawHttpClient("b"), cluster.ports[1]).get("isError"))

    assert_postgres_has_each_record_once(cluster)
    limited = cluster.deployments[2].run_command(
        "audit", "list", "--outcome", "limited", "--tool", "counter/m*"
    )
    assert limited.count("counter/metered") == 140
    console, token = cluster.replicas[1].wait_for_log(r"console is at (\S+)\?token=(\S+)").groups()
    for path in ["", "calls"]:
        page = urllib.request.Request(console + path, headers={"authorization": f"Bearer {token}"})
        with urllib.request.urlopen(page) as response:
            assert "metered" in response.read().decode()


def test_sessions_instances_and_suspended_calls_work_at_any_replica(create_deployment):
    with Cluster() as cluster:
        server_config = build_python_config("sdk1")
        cluster.open(
            create_deployment,
            {"sdk": server_config, "shared": server_config | {"isolation": "shared"}},
        )
        first, second, third = cluster.ports

        legacy = RawHttpClient("a").initialize(first)
        messages = legacy.stream_call(second, "sdk__elicit_form", {"message": "Who?"})
        input_response = {
            "id": next(messages)["id"],
            "result": build_accept_response(name="Zoë", seats=2),
        }
        assert legacy.send(third, input_response).status == 202
        assert get_text(next(messages)["result"]) == "2 for Zoë"

        modern = RawHttpClient("b")
        suspended = modern.call_tool(first, "sdk__elicit_form", {"message": "Who?"})
        input_responses = dict.fromkeys(
            suspended["inputRequests"], build_accept_response(name="Ada", seats=3)
        )
        retry_params = {
            "requestState": suspended["requestState"],
            "inputResponses": input_responses,
        }
        result = modern.call_tool(third, "sdk__elicit_form", {"message": "Who?"}, **retry_params)
        assert get_text(result) == "3 for Ada"

        # Only this caller's instance has the tool.
        modern.call_tool(second, "sdk__add_tool", {"name": "added"})
        for port in cluster.ports:
            wait_until(
                lambda port=port: not modern.call_tool(port, "sdk__added", {}).get("isError")
            )
        assert legacy.call_tool(first, "sdk__added", {})["isError"]

        for client_spec in SDK_CLIENTS:
            client = cluster.deployments[0].connect_client(
                client_spec, {"url": f"http://127.0.0.1:{cluster.proxy_port}/mcp"}
            )
            call = client.start_call("shared__elicit_form", {"message": "Who?"})
            client.send_input_response(
                call.wait_for_input_request(), build_accept_response(name="Bo", seats=1)
            )
            assert get_text(call.wait_for_result()) == "1 for Bo"
            client.close()


def test_rolling_restart_loses_no_stateless_call(cluster):
    with cluster.generate_load() as outcomes:
        for index in range(3):
            wait_until_all_are_served(outcomes, time.monotonic())
            assert cluster.replicas[index].terminate() == 0
            cluster.start(index)
        wait_until_all_are_served(outcomes, time.monotonic())
    assert [outcome for outcome in outcomes if outcome.error] == []
    assert_postgres_has_each_record_once(cluster)


def test_callers_of_a_killed_replica_get_a_new_owner(create_deployment):
    with Cluster() as cluster:
        cluster.open(create_deployment, {"sdk": build_python_config("sdk1")})
        callers = [RawHttpClient(name).initialize(cluster.ports[0]) for name in CALLER_NAMES[:2]]

        def is_served(caller, port):
            return not caller.call_tool(port, "sdk__add", {"a": 1, "b": 2}).get("isError")

        assert all(is_served(caller, cluster.ports[0]) for caller in callers)
        with cluster.generate_load() as outcomes:
            wait_until_all_are_served(outcomes, time.monotonic())
            cluster.replicas[0].kill()
            killed_at = time.monotonic()
            assert "not run" in get_error_text(
                callers[0].call_tool(cluster.ports[1], "sdk__add", {})
            )
            wait_until(lambda: all(is_served(caller, cluster.ports[2]) for caller in callers))
            print(f"served again after {time.monotonic() - killed_at:.1f} s")
            wait_until_all_are_served(outcomes, time.monotonic())
        errors = {outcome.error for outcome in outcomes} - {None}
        assert [
            error for error in errors if "may have run" not in error and "502" not in error
        ] == []
        cluster.start(0)
        assert_postgres_has_each_record_once(cluster)


@pytest.mark.parametrize("outage_seconds", [3, pytest.param(30, marks=pytest.mark.full)])
def test_cluster_recovers_from_redis_and_postgres_outages(cluster, outage_seconds):
    cluster.deployments[0].run_command("block", "--caller", "local")
    for _ in range(30):
        get_text(call_counter(RawHttpClient("a"), cluster.proxy_port, "metered"))
    for port in cluster.ports[:1] + cluster.ports[1:2] * 9:
        get_text(call_counter(RawHttpClient("c"), port, "metered"))
    with cluster.generate_load() as outcomes:
        # Wait until every replica has cached the owner replica of every caller.
        wait_until(lambda: len(outcomes) > 600)
        for store in cluster.redis, cluster.postgres:
            store.stop()
            time.sleep(outage_seconds)
            if store is cluster.redis:
                outage_results = [
                    call_counter(RawHttpClient("b"), cluster.proxy_port, "metered")
                    for _ in range(100)
                ]
                assert count_successes(outage_results) == 60
                for port in cluster.ports * 4:
                    get_text(call_counter(RawHttpClient("c"), port, "metered"))
            store.start()
            wait_until_all_are_served(outcomes, time.monotonic())
    assert [outcome for outcome in outcomes if outcome.error] == []
    for replica in cluster.replicas:
        replica.wait_for_log("Redis can be reached again")
    # Redis restarted with no data.
    results = [call_counter(RawHttpClient("a"), cluster.proxy_port, "metered") for _ in range(60)]
    assert 30 <= count_successes(results) <= 32
    assert "60 per day" in get_error_text(results[-1])
    results = [call_counter(RawHttpClient("c"), cluster.proxy_port, "metered") for _ in range(60)]
    assert count_successes(results) == 38
    assert "local" in cluster.deployments[2].run_command("block")
    assert_postgres_has_each_record_once(cluster)


def test_owner_survives_a_hung_redis_and_non_owner_rejects_the_session(create_deployment):
    with Cluster() as cluster:
        cluster.open(create_deployment, {"sdk": build_python_config("sdk1")})
        owner_port, other_port, _ = cluster.ports
        caller = RawHttpClient("a").initialize(owner_port)
        caller.call_tool(owner_port, "sdk__add_tool", {"name": "added"})
        os.kill(cluster.redis.pid, signal.SIGSTOP)
        assert "not run" in get_error_text(caller.call_tool(other_port, "sdk__add", {}))
        cancel = {"method": "notifications/cancelled", "params": {"requestId": 1}}
        assert caller.send(other_port, cancel).status == 503
        time.sleep(7)
        os.kill(cluster.redis.pid, signal.SIGCONT)
        wait_until(lambda: not caller.call_tool(other_port, "sdk__added", {}).get("isError"))


def test_new_replica_rejects_calls_until_it_has_loaded_the_blocks(cluster):
    cluster.deployments[0].run_command("block", "counter/metered")
    cluster.redis.stop()
    assert cluster.replicas[2].terminate() == 0
    shutil.rmtree(cluster.deployments[2].home / "state")
    assert cluster.deployments[2].start_command("block", "counter/run").finish() == 1
    replica = cluster.deployments[2].start_command(
        "serve", "--listen", f"127.0.0.1:{cluster.ports[2]}"
    )
    replica.wait_for_log("serving http")
    assert "not been reached" in get_error_text(
        call_counter(RawHttpClient("a"), cluster.ports[2], "metered")
    )
    cluster.redis.start()
    wait_until(
        lambda: "has blocked" in str(call_counter(RawHttpClient("a"), cluster.ports[2], "metered"))
    )


def test_command_fetches_blocks_missing_from_its_state_directory(cluster):
    assert cluster.replicas[2].terminate() == 0
    cluster.deployments[0].run_command("block", "counter/metered")
    blocked_call = cluster.deployments[2].start_command("call", "counter__metered", '{"call": -1}')
    assert blocked_call.finish() == 1
    cluster.deployments[2].run_command("call", "counter__run", '{"call": -2}')
    assert list(cluster.counting_server.call_ids) == [-2]


class TestMixedReleases:
    """One replica runs --previous-binary and the other the binary under test, as in an upgrade.

    The first replica creates the state that the second uses, and each binary takes both roles.
    """

    @pytest.fixture(params=["previous_first", "current_first"])
    def open_cluster(self, request, pytestconfig, create_deployment):
        previous_binary = pytestconfig.getoption("previous_binary")
        if previous_binary is None:
            pytest.skip("needs --previous-binary PATH")
        binaries = [previous_binary, pytestconfig.getoption("binary")]
        if request.param == "current_first":
            binaries.reverse()
        with Cluster() as cluster:
            yield partial(cluster.open, create_deployment, binaries=binaries)

    def test_rate_limit_is_shared(self, open_cluster):
        cluster = open_cluster({}, limits=LIMITS)
        first_port, second_port = cluster.ports
        caller = RawHttpClient("a")

        first_results = [call_counter(caller, first_port, "metered") for _ in range(40)]
        second_results = [call_counter(caller, second_port, "metered") for _ in range(40)]

        assert (count_successes(first_results), count_successes(second_results)) == (40, 20)
        assert "60 per day" in get_error_text(second_results[-1])
        assert "60 per day" in get_error_text(call_counter(caller, first_port, "metered"))
        assert len(cluster.counting_server.call_ids) == 60

    def test_concurrency_limit_is_shared(self, open_cluster, sdk_servers):
        limit = {"tools": ["sdk/wait_for_release"], "concurrent": 1}
        cluster = open_cluster({"sdk": sdk_servers["sdk2_http"]}, limits=[limit])
        first_port, second_port = cluster.ports
        caller, key = RawHttpClient("a"), uuid4().hex
        call = "sdk__wait_for_release", {"key": key, "steps": 1}
        messages = caller.stream_call(first_port, *call, _meta={"progressToken": 1})
        assert next(messages)["method"] == "notifications/progress"

        assert "1 at a time" in get_error_text(caller.call_tool(second_port, *call))

        caller.call_tool(second_port, "sdk__release_call", {"key": key})
        assert get_text(next(messages)["result"]) == key

    def test_block_applies_to_both_replicas_and_is_removed_by_the_other(self, open_cluster):
        cluster = open_cluster({})
        caller = RawHttpClient("b")

        cluster.deployments[0].run_command("block", "--caller", "b", "--reason", "left")

        for replica, port in zip(cluster.replicas, cluster.ports, strict=True):
            replica.wait_for_log("1 blocks are in force")
            assert "blocked the caller `b`: left" in str(call_counter(caller, port))

        cluster.deployments[1].run_command("unblock", "--caller", "b")

        wait_until(
            lambda: count_successes(call_counter(caller, port) for port in cluster.ports) == 2
        )

    def test_call_is_forwarded_to_the_owner_replica(self, open_cluster):
        cluster = open_cluster({"sdk": build_python_config("sdk1")})
        owner_port, other_port = cluster.ports
        caller = RawHttpClient("a")
        # Only this caller's instance at the owner replica has the tool.
        caller.call_tool(owner_port, "sdk__add_tool", {"name": "added"})
        wait_until(lambda: not caller.call_tool(owner_port, "sdk__added", {}).get("isError"))

        assert get_text(caller.call_tool(other_port, "sdk__added", {})) == "added"

    def test_legacy_session_is_served_through_the_other_replica(self, open_cluster):
        cluster = open_cluster({"sdk": build_python_config("sdk1")})
        first_port, second_port = cluster.ports
        caller = RawHttpClient("a").initialize(first_port)

        messages = caller.stream_call(second_port, "sdk__elicit_form", {"message": "Who?"})
        response = {"id": next(messages)["id"], "result": build_accept_response(name="Bo", seats=2)}

        assert caller.send(second_port, response).status == 202
        assert get_text(next(messages)["result"]) == "2 for Bo"

    def test_legacy_session_id_outlives_the_replica_that_issued_it(self, open_cluster):
        cluster = open_cluster({})
        first_port, second_port = cluster.ports
        caller = RawHttpClient("a").initialize(first_port)
        assert caller.session

        assert cluster.replicas[0].terminate() == 0

        assert get_text(caller.call_tool(second_port, "counter__run", {"call": -1})) == "-1"

    @pytest.mark.parametrize("server", ["sdk1_stdio", "sdk2_http"])
    def test_request_state_is_accepted_by_the_other_replica(
        self, open_cluster, sdk_servers, server
    ):
        cluster = open_cluster({"sdk": sdk_servers[server]})
        first_port, second_port = cluster.ports
        caller = RawHttpClient("a")
        call = "sdk__elicit_form", {"message": "Who?"}
        suspended = caller.call_tool(first_port, *call)
        response = build_accept_response(name="Ada", seats=3)

        result = caller.call_tool(
            second_port,
            *call,
            requestState=suspended["requestState"],
            inputResponses=dict.fromkeys(suspended["inputRequests"], response),
        )

        assert get_text(result) == "3 for Ada"

    def test_login_is_shared(self, open_cluster, oauth_servers, tmp_path):
        server = oauth_servers.start_resource_server(oauth_servers.start_issuer("opaque"))
        cluster = open_cluster({"s": {"url": server.url, "oauth": {"grant": "per-caller"}}})
        first_port, second_port = cluster.ports
        caller = RawHttpClient("a")
        connect_url = get_text(caller.call_tool(second_port, "s__connect", {})).split()[-1]

        # Only one replica runs at a time, so the first stores the login and the second loads it.
        assert cluster.replicas[1].terminate() == 0
        with Browser(tmp_path) as browser:
            browser("goto", connect_url)
            submit_field(browser, "key", "key-of-a")
            submit_field(browser, "user", "ada")
            browser("waitForVisible", "text=s is connected")
        assert get_text(caller.call_tool(first_port, "s__whoami", {})).split()[0] == "ada"
        assert cluster.replicas[0].terminate() == 0
        cluster.start(1)

        assert get_text(caller.call_tool(second_port, "s__whoami", {})).split()[0] == "ada"

    def test_both_journals_are_exported_to_postgres(self, open_cluster):
        cluster = open_cluster({})
        for call_id, port in enumerate(cluster.ports):
            get_text(RawHttpClient("a").call_tool(port, "counter__run", {"call": call_id}))

        assert_postgres_has_each_record_once(cluster)

        for deployment in cluster.deployments:
            assert any("counter" in line for line in read_journal_lines(deployment))
            assert sorted(list_recorded_call_ids(deployment)) == [0, 1]
            deployment.run_command("audit", "verify", "--postgres")
