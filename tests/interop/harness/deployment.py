"""One installation: a home directory, a gateway.toml, a state directory and their processes."""

import http.client
import re
import subprocess
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import tomli_w

from .clients import INSPECTOR_CLIENTS
from .event_buffer import TEST_TIMEOUT
from .inspector import Inspector
from .paths import build_environment
from .process import Process
from .sdk_client import SdkClient

ERROR_LOG_PATTERN = re.compile(r"^\S+ +ERROR |panicked at")


class Deployment:
    """A context manager. Exit fails if a gateway logged an error or had a non-zero exit status."""

    def __init__(self, binary, home, config, env=None):
        """`config` is gateway.toml as a dictionary. `env` is added to each gateway's variables."""
        self.home = home
        self.binary = str(binary)
        self._config_path = home / "gateway.toml"
        self._env = {
            "TRUNKLINE_CONFIG": str(self._config_path),
            "TRUNKLINE_STATE_DIR": str(home / "state"),
            **(env or {}),
        }
        self._url, self._clients, self._logs, self._exit_stack = None, {}, [], ExitStack()
        self.write_config(config)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._exit_stack.close()
        assert [line for log in self._logs for line in log.find_all(ERROR_LOG_PATTERN.search)] == []

    def write_config(self, config):
        self._config_path.write_text(tomli_w.dumps(config))

    def ensure_serving(self):
        """Starts `trunkline serve` unless it is running, waits for readiness and returns its URL.

        This fills the catalog cache, so later gateways start only the servers that they call.
        """
        if self._url is None:
            self._url, self._gateway = self._start_serving()
        return self._url

    def start_second_gateway(self):
        """Starts another gateway on the same configuration and state, and returns its URL."""
        return self._start_serving()[0]

    def _start_serving(self):
        gateway = self.start_command("serve", "--listen", "127.0.0.1:0")
        self._exit_stack.callback(stop_gateway, gateway)
        url = gateway.wait_for_log(r"serving (http://\S+)")[1]
        wait_until_ready(url)
        return url, gateway

    def start_command(self, *args):
        process = Process(args[0], [self.binary, *args], self.home, self._env)
        self._exit_stack.callback(process.kill)
        self._logs.append(process.log)
        return process

    def get_console_url(self):
        """Returns the console URL, including its token, from the gateway's log."""
        self.ensure_serving()
        return self._gateway.wait_for_log(r"the console is at (\S+)")[1]

    def get_log_text(self):
        """Returns the stderr of all gateways and clients of this deployment."""
        return "\n".join(line for log in self._logs for line in log.find_all(bool))

    def reload_config(self, config):
        """Rewrites gateway.toml and waits for the reload. Call it at most once per deployment."""
        self.write_config(config)
        self._gateway.wait_for_log(" reloaded ")

    def run_command(self, *args):
        """Runs a `trunkline` command, checks that it succeeds and returns its stdout."""
        env = build_environment(self.home) | self._env
        options = {"cwd": self.home, "env": env, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run([self.binary, *args], check=True, **options).stdout

    def get_client(self, client_spec, transport):
        """Returns the cached client for `client_spec` and `transport`, connecting on first use."""
        if (client_spec, transport) not in self._clients:
            self._clients[client_spec, transport] = self.connect_client(
                client_spec, self.get_target(transport)
            )
        return self._clients[client_spec, transport]

    def get_target(self, transport):
        return {"url": self.ensure_serving()} if transport == "http" else self.get_stdio_target()

    def get_stdio_target(self, *options):
        """Returns a `connect_client` target that runs `trunkline stdio` with `options`."""
        env = build_environment(self.home) | self._env
        return {"command": self.binary, "args": ["stdio", *options], "env": env}

    def connect_client(self, client_spec, target, **options):
        """Connects a new client to `target`: a `url`, or a `command` with `args` and `env`."""
        client_class = Inspector if client_spec in INSPECTOR_CLIENTS else SdkClient
        client = client_class(client_spec, target, self.home, **options)
        self._exit_stack.callback(client.close)
        self._logs.append(client.log)
        return client


def stop_gateway(gateway):
    assert gateway.terminate() == 0, "the gateway exited with a non-zero status"


def wait_until_ready(url):
    """Polls `/readyz`, which is the gateway's only readiness signal, until it returns 200."""
    deadline = time.monotonic() + 2 * TEST_TIMEOUT
    while True:
        connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=TEST_TIMEOUT)
        connection.request("GET", "/readyz")
        status = connection.getresponse().status
        connection.close()
        if status == 200:
            return
        assert time.monotonic() < deadline, f"/readyz still returns {status}"
        time.sleep(0.05)
