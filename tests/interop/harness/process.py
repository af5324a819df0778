"""A child process whose output tests can wait on. A failed test shows its stderr."""

import logging
import os
import re
import signal
import subprocess
import threading

from .event_buffer import TEST_TIMEOUT, EventBuffer
from .paths import build_environment


class Process:
    def __init__(self, name, command, home, env=None, parse=str):
        """`parse` converts each line of stdout to an item of `output`. `log` holds stderr."""
        self.name = name
        self.output, self.log = EventBuffer(name), EventBuffer(name)
        self._child = subprocess.Popen(
            command,
            cwd=home,
            env=build_environment(home) | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        self._readers = [
            start_reader(self._child.stdout, self.output, parse),
            start_reader(self._child.stderr, self.log, self._log_line),
        ]

    def _log_line(self, line):
        logging.info("[%s] %s", self.name, line)
        return line

    def wait_for_log(self, pattern):
        """Waits for a line of stderr that matches `pattern`, and returns the match."""
        lines = self.log.wait_for_items(
            f"lines matching {pattern!r}", lambda line: re.search(pattern, line)
        )
        return re.search(pattern, lines[0])

    def send(self, line):
        print(line, file=self._child.stdin, flush=True)

    def finish(self):
        """Closes stdin, waits for the process to exit and returns its exit status."""
        try:
            self._child.stdin.close()
            return self._child.wait(TEST_TIMEOUT)
        finally:
            self.kill()

    @property
    def pid(self):
        return self._child.pid

    def terminate(self, signal_number=signal.SIGTERM):
        self._child.send_signal(signal_number)
        return self.finish()

    def kill(self):
        if self._child.poll() is None:
            os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()
        for reader in self._readers:
            reader.join(TEST_TIMEOUT)
            assert not reader.is_alive(), f"a descendant of {self.name} still holds its output pipe"


def start_reader(stream, buffer, parse):
    def read_lines():
        try:
            with stream:
                for line in stream:
                    buffer.append(parse(line.rstrip("\n")))
        finally:
            buffer.close()

    reader = threading.Thread(target=read_lines, daemon=True)
    reader.start()
    return reader
