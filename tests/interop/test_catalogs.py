"""The recorded catalogs of published servers (--catalogs) merge into one valid tool list."""

import json
import re
from collections import Counter

import pytest

from harness import upstreams


@pytest.fixture(scope="module")
def catalog_files(pytestconfig):
    directory = pytestconfig.getoption("catalogs")
    if directory is None:
        pytest.skip("needs --catalogs DIR")
    return sorted(directory.glob("*.json"))


@pytest.fixture(scope="module")
def deployment(create_deployment, catalog_files):
    with create_deployment(
        {"servers": {file.stem: upstreams.build_replay_config(file) for file in catalog_files}}
    ) as deployment:
        deployment.ensure_serving()
        yield deployment


def test_every_tool_is_listed_under_a_valid_unique_name(any_client, catalog_files):
    recorded = [tool for file in catalog_files for tool in json.loads(file.read_bytes())["tools"]]

    listed = any_client.list_tools()

    names = [tool["name"] for tool in listed]
    assert len(names) == len(set(names)) == len(recorded) > 0
    assert [name for name in names if not re.fullmatch(r"[A-Za-z0-9_-]{1,48}", name)] == []
    assert count_descriptions(listed) == count_descriptions(recorded)


def count_descriptions(tools):
    return Counter(tool.get("description") for tool in tools)
