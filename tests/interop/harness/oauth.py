"""Starts the OAuth peers in `servers/`, and fills in their login forms."""

from contextlib import ExitStack

from .browser import NODE_ENVIRONMENT
from .paths import SUITE_DIRECTORY
from .process import Process


class OAuthServers(ExitStack):
    """A context manager. Each `start_*` method returns a `Process` with the attribute `url`."""

    def __init__(self, home):
        super().__init__()
        self._home = home

    def start_issuer(self, token_format, token_ttl_seconds=3600):
        """`token_format` is `jwt` or `opaque`."""
        return self._start_script("issuer.mjs", token_format, str(token_ttl_seconds))

    def start_resource_server(self, issuer):
        """Starts an MCP server whose tool `whoami` requires a token from `issuer`."""
        return self._start_script("oauth_resource_server.mjs", issuer.url)

    def _start_script(self, script, *arguments):
        command = ["node", SUITE_DIRECTORY / "servers" / script, *arguments]
        server = Process(script, command, self._home, NODE_ENVIRONMENT)
        self.callback(server.kill)
        server.url = server.wait_for_log(r"running on (\S+)")[1]
        return server


def submit_field(browser, field, value):
    browser("fill", f"input[name={field}]", value)
    browser("pressKey", "Enter")
