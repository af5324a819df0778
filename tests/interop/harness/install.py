"""Installs the peers pinned in `pins/`. A peer is reinstalled only when its pins change.

This module runs before anything is installed, so it imports only the standard library.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .paths import (
    CACHE_DIRECTORY,
    SUITE_DIRECTORY,
    build_environment,
    build_uvx_environment,
    find_promtool,
    find_system_program,
    get_python_path,
)


def install_peers(full):
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with open(CACHE_DIRECTORY / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ensure_installed("sdk2", "sdk2.txt", install_virtual_environment)
        ensure_installed("sdk1", "sdk1.txt", install_virtual_environment)
        ensure_installed("uvx", "uvx.txt", download_wheels)
        ensure_installed("node", "package.json", install_node_modules)
        install_debian_packages()
        if full:
            ensure_installed("sdk-old", "sdk-old.txt", install_virtual_environment)


def ensure_installed(name, pins, install):
    directory, pins = CACHE_DIRECTORY / name, SUITE_DIRECTORY / "pins" / pins
    stamp = directory / "installed"
    # A virtual environment breaks if it is moved or its interpreter changes.
    expected_stamp = f"{directory}\n{sys.version}\n{pins.read_text()}"
    if stamp.exists() and stamp.read_text() == expected_stamp:
        return
    print(f"installing pins/{pins.name}", file=sys.stderr, flush=True)
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    install(directory, pins)
    stamp.write_text(expected_stamp)


def install_debian_packages():
    """Installs missing packages. Prometheus is only unpacked, because only promtool is needed."""
    paths_by_package = {
        "chromium fonts-liberation": shutil.which("chromium"),
        "nginx-light": find_system_program("nginx"),
        "redis-server": find_system_program("redis-server"),
        "postgresql": find_system_program("initdb"),
    }
    missing = " ".join(packages for packages, path in paths_by_package.items() if not path).split()
    needs_promtool = not find_promtool()
    if missing or needs_promtool:
        print("installing programs from Debian", file=sys.stderr, flush=True)
        run_quietly("apt-get", "update", "-qq")
    if missing:
        env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        run_quietly("apt-get", "install", "-qq", "--no-install-recommends", *missing, env=env)
    if needs_promtool:
        with tempfile.TemporaryDirectory() as directory:
            run_quietly("apt-get", "download", "-qq", "prometheus", cwd=directory)
            run_quietly(
                "dpkg-deb",
                "--extract",
                next(Path(directory).glob("*.deb")),
                CACHE_DIRECTORY / "prometheus",
            )


def install_virtual_environment(directory, pins):
    run_quietly(sys.executable, "-m", "venv", directory)
    run_quietly(
        get_python_path(directory.name), "-m", "pip", "install", "--quiet", "--requirement", pins
    )


def download_wheels(directory, pins):
    download = ["download", "--quiet", "--dest", directory / "wheels", "--requirement", pins]
    run_quietly(get_python_path("sdk2"), "-m", "pip", *download)
    # Fill uvx's cache now, so that no test waits for uvx to build its environment.
    with tempfile.TemporaryDirectory() as home:
        env = build_environment(home) | build_uvx_environment()
        run_quietly("uvx", "--quiet", "mcp-server-git", "--help", env=env)


def install_node_modules(directory, pins):
    shutil.copy(pins, directory)
    run_quietly("npm", "install", "--no-audit", "--no-fund", "--loglevel=error", cwd=directory)
    # An install script downloads Node itself, and npm can be configured to skip install scripts.
    run_quietly(directory / "node_modules" / ".bin" / "node", "--version")


def run_quietly(*command, **options):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    subprocess.run(command, check=True, **streams, **options)
