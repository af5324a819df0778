"""Metrics in Prometheus and OTLP format, and audit export after a collector outage."""

import json
import re
import socket
import subprocess
import time
import urllib.request

import pytest

from harness import upstreams
from harness.clients import SDK_CLIENTS
from harness.collector import Collector, get_attributes
from harness.paths import ROOT, find_promtool
from harness.services import Redis

ALERT_RULES_PATH = ROOT / "deploy" / "prometheus" / "alerts.yml"
DASHBOARD_PATH = ROOT / "deploy" / "grafana" / "trunkline.json"
SERVERS = {"everything": upstreams.build_everything_config()}
ECHO_CALL = "everything__echo", {"message": "hello"}
# Unlike the default opener, this one ignores proxy variables.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def run_promtool_check(*arguments, text=None):
    result = subprocess.run(
        [find_promtool(), "check", *arguments], input=text, text=True, capture_output=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_promtool_accepts_metrics_alert_rules_and_dashboard_queries(create_deployment, tmp_path):
    admin, audit = {"address": "127.0.0.1:0"}, {"stdout": True}
    config = {"servers": SERVERS, "admin": admin, "audit": audit, "auth": {"anonymous": True}}
    with (
        Redis() as redis,
        create_deployment(
            config | {"cluster": {"redis_url": redis.url, "secret": "0123" * 8}}
        ) as deployment,
    ):
        deployment.get_client(SDK_CLIENTS[1], "http").call_tool(*ECHO_CALL)
        deeply_nested_request = b"[" * 1000, {"Content-Type": "application/json"}
        with pytest.raises(OSError, match="400"):
            OPENER.open(urllib.request.Request(deployment.ensure_serving(), *deeply_nested_request))
        with pytest.raises(OSError, match="401"):
            OPENER.open(
                urllib.request.Request(
                    deployment.ensure_serving(), headers={"Authorization": "Bearer x"}
                )
            )
        metrics = (
            OPENER.open(deployment.get_console_url().split("?")[0] + "metrics").read().decode()
        )
    run_promtool_check("metrics", text=metrics)
    run_promtool_check("rules", ALERT_RULES_PATH)

    panels = json.loads(DASHBOARD_PATH.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [
        {"record": f"q:{index}", "expr": query.replace("$__rate_interval", "5m")}
        for index, query in enumerate(queries)
    ]
    (tmp_path / "queries.yml").write_text(json.dumps({"groups": [{"name": "q", "rules": rules}]}))
    run_promtool_check("rules", tmp_path / "queries.yml")
    referenced_metrics = re.findall(
        r"\b(?:trunkline|mcp|gen_ai)_\w+", ALERT_RULES_PATH.read_text() + " ".join(queries)
    )
    assert set(referenced_metrics) - set(re.findall(r"\w+", metrics)) == set()


def test_collector_receives_semantic_convention_metrics(create_deployment):
    with Collector() as collector:
        config = {"servers": SERVERS, "telemetry": {"otlp_endpoint": collector.url}}
        with create_deployment(config) as deployment:
            deployment.get_client(SDK_CLIENTS[0], "http").call_tool(*ECHO_CALL)
        for side, tool in [("server", ECHO_CALL[0]), ("client", "echo")]:
            name = f"mcp.{side}.operation.duration"
            [metric] = collector.metrics.wait_for_items(
                name, lambda metric, name=name: metric.name == name
            )
            calls = {
                get_attributes(point).get("gen_ai.tool.name"): point.count
                for point in metric.histogram.data_points
            }
            assert (metric.unit, calls[tool]) == ("s", 1)


@pytest.mark.parametrize("outage_seconds", [2, pytest.param(30, marks=pytest.mark.full)])
def test_collector_receives_every_record_after_an_outage(create_deployment, outage_seconds):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with create_deployment(
        {"servers": SERVERS, "audit": {"otlp": f"http://127.0.0.1:{port}"}}
    ) as deployment:
        client, deadline = (
            deployment.get_client(SDK_CLIENTS[0], "http"),
            time.monotonic() + outage_seconds,
        )
        while time.monotonic() < deadline:
            client.call_tool(*ECHO_CALL)
        files = (deployment.home / "state" / "audit").glob("*.jsonl")
        journal_lines = sorted(line for file in files for line in file.read_text().splitlines())
        with Collector(port) as collector:
            records = collector.logs.wait_for_items("records", bool, len(journal_lines))
    assert (
        sorted(record.body.string_value for record in records[: len(journal_lines)])
        == journal_lines
    )
    assert (
        get_attributes(records[0])["log.record.uid"]
        == json.loads(records[0].body.string_value)["id"]
    )
