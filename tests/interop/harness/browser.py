"""Drives Chromium with a temporary profile."""

import itertools
import json
import shutil

from .paths import NODE_DIRECTORY, SUITE_DIRECTORY
from .process import Process

NODE_ENVIRONMENT = {"NODE_PATH": str(NODE_DIRECTORY / "node_modules")}


class Browser:
    """`browser(method, *arguments)` calls `method` on the browser's only page."""

    def __init__(self, home):
        command = ["node", SUITE_DIRECTORY / "clients" / "browser.mjs", shutil.which("chromium")]
        self._process = Process("browser", command, home, NODE_ENVIRONMENT, json.loads)
        self._step_numbers = itertools.count()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.finish()

    def __call__(self, *step):
        number = next(self._step_numbers)
        self._process.send(json.dumps([number, *step]))
        output = self._process.output
        [response] = output.wait_for_items(
            f"responses to {step}", lambda line: line["step"] == number
        )
        assert "error" not in response, response["error"]
        return response.get("value")
