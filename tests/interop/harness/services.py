"""Redis, PostgreSQL and nginx, each on loopback in a temporary directory."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from .event_buffer import TEST_TIMEOUT
from .paths import ROOT, find_system_program
from .process import Process


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout=TEST_TIMEOUT):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.05)
    return value


class Service:
    """A context manager for a server process that can be restarted on the same port."""

    def __enter__(self):
        self.directory, self.port = Path(tempfile.mkdtemp()), find_free_port()
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def prepare(self):
        pass

    def start(self):
        self._process = Process(type(self).__name__, self.build_command(), self.directory)
        self.pid = self._process.pid
        wait_until(self.is_ready)

    def is_ready(self):
        with socket.socket() as probe_socket:
            return probe_socket.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        # All three services treat SIGINT as a request for a fast shutdown.
        self._process.terminate(signal.SIGINT)


class Redis(Service):
    """A Redis server with persistence disabled."""

    def build_command(self):
        self.url = f"redis://:password@127.0.0.1:{self.port}"
        options = f"--bind 127.0.0.1 --port {self.port} --requirepass password --save".split()
        return [find_system_program("redis-server"), *options, ""]


class Postgres(Service):
    def _build_program_command(self, name):
        as_nobody = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        return [*(as_nobody if os.getuid() == 0 else []), find_system_program(name)]

    def prepare(self):
        self.url = f"postgres://gateway@127.0.0.1:{self.port}/postgres"
        if os.getuid() == 0:
            shutil.chown(self.directory, "nobody")
        options = [
            "-D",
            "data",
            "-U",
            "gateway",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]
        command = self._build_program_command("initdb") + options
        subprocess.run(command, cwd=self.directory, check=True, stdout=subprocess.DEVNULL)

    def build_command(self):
        options = f"-D data -h 127.0.0.1 -p {self.port} -c fsync=off -k {self.directory}"
        return self._build_program_command("postgres") + options.split()

    def is_ready(self):
        return self._process.log.find_all(lambda line: "ready to accept connections" in line)

    def query_rows(self, query):
        command = [find_system_program("psql"), self.url, "-XAtc", query]
        return subprocess.check_output(command, encoding="utf-8").splitlines()


class Nginx(Service):
    """nginx with the Compose deployment's configuration. Only the addresses are replaced."""

    def __init__(self, ports):
        self._ports = ports

    def build_command(self):
        server_config = (ROOT / "deploy/compose/nginx.conf").read_text()
        server_config = server_config.replace("listen 8700", f"listen 127.0.0.1:{self.port}")
        # The configuration has three upstream entries, so a smaller cluster repeats a port.
        for number, port in zip([1, 2, 3], itertools.cycle(self._ports)):
            server_config = server_config.replace(f"replica-{number}:8700", f"127.0.0.1:{port}")
        temp_path_kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        paths = "".join(f"{kind}_temp_path {kind};" for kind in temp_path_kinds)
        (self.directory / "nginx.conf").write_text(
            "daemon off; master_process off; pid pid; events {} "
            f"http {{ access_log off; {paths} {server_config} }}"
        )
        return [
            find_system_program("nginx"),
            "-p",
            self.directory,
            "-c",
            "nginx.conf",
            "-e",
            "stderr",
        ]
