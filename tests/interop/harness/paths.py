"""The paths of the suite and its installed peers, and the peers' environment variables."""

import os
import shutil
from pathlib import Path

SUITE_DIRECTORY = Path(__file__).resolve().parent.parent
ROOT = SUITE_DIRECTORY.parent.parent
# Resolved, so that worktrees whose `target` links to one directory share an installation.
CACHE_DIRECTORY = (ROOT / "target").resolve() / "interop"
NODE_DIRECTORY = CACHE_DIRECTORY / "node"
UVX_DIRECTORY = CACHE_DIRECTORY / "uvx"


def get_python_path(sdk):
    """Returns the interpreter of the virtual environment built from `pins/{sdk}.txt`."""
    return str(CACHE_DIRECTORY / sdk / "bin" / "python")


def find_promtool():
    return shutil.which("promtool") or shutil.which(
        "promtool", path=CACHE_DIRECTORY / "prometheus/usr/bin"
    )


def find_system_program(name):
    """Searches PATH and the directories that Debian omits from a regular user's PATH."""
    directories = [os.environ["PATH"], "/usr/sbin", *Path("/usr/lib/postgresql").glob("*/bin")]
    return shutil.which(name, path=os.pathsep.join(map(str, directories)))


def build_environment(home):
    """Returns a peer's complete environment, without the user's proxies, tokens or settings."""
    path = [
        NODE_DIRECTORY / "node_modules" / ".bin",
        CACHE_DIRECTORY / "sdk2" / "bin",
        os.environ["PATH"],
    ]
    return {
        "PATH": os.pathsep.join(map(str, path)),
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "TRUNKLINE_SYSTEM_ROOT": str(home),
    }


def build_uvx_environment():
    """Returns variables that restrict uvx to the downloaded wheels."""
    return {
        "UV_CACHE_DIR": str(UVX_DIRECTORY / "cache"),
        "UV_COMPILE_BYTECODE": "1",
        "UV_FIND_LINKS": str(UVX_DIRECTORY / "wheels"),
        "UV_NO_CONFIG": "1",
        "UV_OFFLINE": "1",
        "UV_PYTHON": get_python_path("sdk2"),
    }
