"""A supervisor on another machine, started through SSH, with all three connections inside that session."""

import random
import re
import shlex
from pathlib import Path

from farm.cluster.events import Mailbox
from farm.cluster.keys import Endpoints, Ticket
from farm.cluster.launchers.base import SUPERVISOR, Ended, Launcher, shell_path
from farm.cluster.options import SshHost
from farm.cluster.scratch import Scratch
from farm.cluster.ssh import RemoteShell, ssh_command
from farm.process.python import python_command

_PORTS = range(20_000, 32_000)
"""Below those that Linux hands to outgoing connections. If one is taken, the next try draws others."""
_PATIENCE_SECONDS = 15.0
_NO_FARM = re.compile(r"No module named|Unknown option: -P|not found|No such file|Permission denied")


class SshLauncher(Launcher):
    def __init__(
        self,
        name: str,
        number: int,
        mailbox: Mailbox,
        secret: bytes,
        scratch: Scratch,
        host: SshHost,
        config: Path | None,
    ) -> None:
        super().__init__(name, mailbox)
        self.lane_socket = f"lane{number}"
        self._secret = secret
        self._host = host
        self._sockets = [scratch.path / name for name in ("control", "results", self.lane_socket)]
        self._command = ssh_command(config)
        self._ssh: RemoteShell | None = None

    def stop(self) -> None:
        """A supervisor that has joined leaves when the collector says goodbye."""
        super().stop()
        if not self.present:
            self.abort()

    def abort(self) -> None:
        if self._ssh:
            self._ssh.kill()

    def _attempt(self) -> Ended:
        ports = random.SystemRandom().sample(_PORTS, 3)
        forwards = [f"-R127.0.0.1:{port}:{path}" for port, path in zip(ports, self._sockets, strict=True)]
        route = Endpoints(*(f"tcp://127.0.0.1:{port}" for port in ports))
        ticket = Ticket(self.name, self._secret, route, self._host.share, _PATIENCE_SECONDS)
        command = [*self._command, *forwards, "--", self._host.destination, remote_command(self._host.python)]
        self._ssh = ssh = RemoteShell(command, ticket.line())
        if self._stopping.is_set():
            ssh.kill()
        refused = False
        for line in ssh.lines():
            # ExitOnForwardFailure would also end ssh over a forward in the user's own config.
            if any(f"forwarding failed for listen port {port}" in line for port in ports):
                refused = True
                ssh.kill()
            elif self.joined and not line.startswith(("Connection to ", "client_loop:", "Timeout, server")):
                ssh.forget_output()
                self.relay(line)
        if refused:
            return Ended("its SSH server refused to forward a port. It needs AllowTcpForwarding yes.")
        return self._explain(ssh)

    def _explain(self, ssh: RemoteShell) -> Ended:
        reason, final = ssh.last_words()
        if self.joined:
            return Ended("the SSH session ended" if reason.startswith("ssh exited") else reason)
        if ssh.status != 255 and (found := _NO_FARM.search(reason)):
            start = max(reason.rfind("ModuleNotFoundError", 0, found.start()), 0)
            remedy = "Install farm there, in Python 3.11 or later, and name that Python with --remote-python."
            return Ended(f"{reason[start:].rstrip('.')}. {remedy}", final=True)
        return Ended(reason, final or ssh.status == 2)


def remote_command(python: str | None) -> str:
    """With no Python named, the one at the collector's own path if it is there, or else python3."""
    own, *arguments = python_command(*SUPERVISOR)
    choose = f"p={shell_path(python)}" if python else f'p={shlex.quote(own)}; [ -x "$p" ] || p=python3'
    # The login shell may be csh or fish, so sh does the work.
    return "exec sh -c " + shlex.quote(f'{choose}; exec "$p" {shlex.join(arguments)}')
