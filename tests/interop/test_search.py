"""Search mode, truncated results and scripts, between real clients and real servers."""

import json
import re

import pytest

from harness import upstreams
from harness.clients import get_error_text, get_text

pytestmark = pytest.mark.client_matrix

BUILTIN_TOOLS = [
    "search_tools",
    "describe_tools",
    "call_read_tool",
    "call_tool",
    "read_result",
    "run_script",
]
LOG_TEXT = "".join(
    f'{line:06} Grüße, 世界: "entry" number {line * 7919} is done\n' for line in range(92_000)
)


@pytest.fixture(scope="module")
def log_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("logs") / "long.log"
    file.write_bytes(LOG_TEXT.encode())
    assert file.stat().st_size > 5_000_000
    return file


@pytest.fixture(scope="module")
def deployment(create_deployment, project, log_file):
    filesystem_config = upstreams.build_npx_config(
        "@modelcontextprotocol/server-filesystem", project, log_file.parent
    )
    servers = {
        "files": filesystem_config | {"deny": ["write_file"]},
        "git": upstreams.build_uvx_config("mcp-server-git", "--repository", project),
        "sdk": upstreams.build_python_config("sdk2"),
    }
    discovery = {
        "mode": "search",
        "direct": ["sdk/to_uppercase"],
        "scripts": True,
        "max_result_tokens": 100_000,
    }
    with create_deployment({"servers": servers, "discovery": discovery}) as deployment:
        deployment.ensure_serving()
        yield deployment


def search_tools(client, query):
    lines = get_text(client.call_tool("search_tools", {"query": query})).splitlines()
    return [line.partition("(")[0] for line in lines]


def read_file(client, path):
    return client.call_tool(
        "call_read_tool", {"name": "files__read_text_file", "arguments": {"path": str(path)}}
    )


def test_list_has_builtin_and_direct_tools(client):
    assert sorted(tool["name"] for tool in client.list_tools()) == sorted(
        [*BUILTIN_TOOLS, "sdk__to_uppercase"]
    )
    assert get_text(client.call_tool("sdk__to_uppercase", {"text": "hi"})) == "HI"


def test_tool_is_found_described_and_called(client, project):
    assert "git__git_log" in search_tools(client, "show the commit history")[:3]

    description = get_text(client.call_tool("describe_tools", {"names": ["git__git_log"]}))
    assert "repo_path" in json.loads(description.splitlines()[0])["inputSchema"]["required"]

    call = {"name": "git__git_log", "arguments": {"repo_path": str(project)}}
    assert "Add a note" in get_text(client.call_tool("call_tool", call))
    assert get_text(read_file(client, project / "note.txt")) == "Grüße, 世界\n"


def test_invalid_call_returns_a_correction(client):
    assert "git__git_status(" in get_error_text(
        client.call_tool("call_tool", {"name": "git_stats"})
    )
    assert "git__git_log(repo_path" in get_error_text(
        client.call_tool("call_tool", {"name": "git__git_log"})
    )
    assert "call_tool" in get_error_text(
        client.call_tool("call_read_tool", {"name": "files__move_file"})
    )


def test_denied_tool_is_neither_found_nor_run(client, project):
    arguments = {"path": str(project / "new.txt"), "content": "x"}
    assert "files__write_file" not in search_tools(client, "write_file")

    get_error_text(
        client.call_tool("call_tool", {"name": "files__write_file", "arguments": arguments})
    )
    get_error_text(
        client.call_tool(
            "run_script", {"code": f"await tools.files__write_file({json.dumps(arguments)})"}
        )
    )

    assert not (project / "new.txt").exists()


def test_truncated_result_is_read_back_completely(client, log_file):
    client.list_tools()
    first_page, truncation_notice = read_file(client, log_file)["content"]
    continuation = json.loads(re.search(r'\{"handle".*?\}', truncation_notice["text"])[0])
    pages, offset = [first_page["text"]], continuation["offset"]

    while offset:
        page, truncation_notice = client.call_tool(
            "read_result", continuation | {"offset": offset}
        )["content"]
        pages.append(page["text"])
        offset = (match := re.search(r"next offset is (\d+)", truncation_notice["text"])) and int(
            match[1]
        )

    assert len(pages) > 10
    assert "".join(pages).encode() == log_file.read_bytes()
    filtered = client.call_tool(
        "read_result", {"handle": continuation["handle"], "filter": "^091999 "}
    )
    assert LOG_TEXT.splitlines()[-1] in get_text(filtered)


def test_script_combines_results_of_two_servers(client, project):
    code = f"""
        const directory = {json.dumps(str(project))};
        const [shown, note] = await Promise.all([
          tools.git__git_show({{repo_path: directory, revision: "HEAD"}}),
          tools.files__read_text_file({{path: directory + "/note.txt"}}),
        ]);
        const line = note.content.trim();
        return {{line, isCommitted: JSON.stringify(shown).includes("+" + line)}};
    """

    result = json.loads(get_text(client.call_tool("run_script", {"code": code})))

    assert result == {"line": "Grüße, 世界", "isCommitted": True}
