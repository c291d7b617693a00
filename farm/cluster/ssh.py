"""The system's ssh, so that the user's own config, agent and jump hosts apply, and tunnels made with it."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from farm.cluster.options import Address
from farm.cluster.scratch import Scratch
from farm.errors import BadInput
from farm.process.cleanup import kill_group_when_closed
from farm.process.python import describe_exit

_OPTIONS = (
    *("BatchMode=yes", "RequestTTY=no", "RemoteCommand=none", "ControlMaster=no", "ClearAllForwardings=no"),
    *("ConnectTimeout=15", "ServerAliveInterval=5", "ServerAliveCountMax=3", "LogLevel=INFO"),
)
_REMEDIES = {
    r"Permission denied \(|Too many authentication": "farm cannot type a password: use a key or an agent.",
    "Host key verification failed": "Run ssh there once by hand, to check and accept its host key.",
    "Bad configuration option|Bad owner or permissions": "Fix the SSH config file.",
}
_CHATTER = re.compile(
    r"Warning: Permanently added|channel \d+: open failed: connect|connect[_ ]to \S+ port -?\d+:? failed"
)


def ssh_command(config: Path | None, *arguments: str) -> list[str]:
    if not shutil.which("ssh"):
        raise BadInput("There is no ssh command on this machine. Install the OpenSSH client.")
    options = [word for option in _OPTIONS for word in ("-o", option)]
    return ["ssh", *(["-F", str(config)] if config else []), *options, *arguments]


class RemoteShell:
    """An ssh or srun. It ends with this process, and Ctrl-C does not reach it."""

    def __init__(self, command: list[str], first_input: bytes = b"", name: str = "ssh") -> None:
        self._name = name
        self._last_lines: deque[str] = deque(maxlen=3)
        reader, writer = os.pipe()
        self._input = os.fdopen(writer, "wb", 0)
        try:
            self._input.write(first_input)
            self._process = subprocess.Popen(
                command,
                stdin=reader,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            # srun passes on the end of its input, and killing it would leave its step running.
            if name == "ssh":
                kill_group_when_closed(reader, self._process.pid)
        finally:
            os.close(reader)

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def lines(self) -> Iterator[str]:
        """What it prints, until it ends."""
        assert self._process.stdout
        with self._process.stdout as output, self._input:
            while data := output.readline(10_000):
                line = data.decode(errors="replace").rstrip()
                if line and not _CHATTER.match(line):
                    self._last_lines.append(line)
                    yield line
            self._process.wait()

    def end_input(self) -> None:
        self._input.close()

    def forget_output(self) -> None:
        self._last_lines.clear()

    def last_words(self) -> tuple[str, bool]:
        """Why it ended, and whether the user must act before another try can work."""
        status = self._process.wait()
        said = " ".join(self._last_lines)[-600:]
        for symptom, remedy in _REMEDIES.items():
            if status == 255 and re.search(symptom, said):
                return f"{self._last_lines[-1]} {remedy}", True
        return said if said and status >= 0 else f"{self._name} {describe_exit(status)}", False

    @property
    def status(self) -> int | None:
        return self._process.returncode

    def kill(self, number: int = signal.SIGKILL) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)


class Tunnel:
    """A route to the collector through an SSH gateway, ending in Unix sockets that only this user can open.

    A lane's port is known only after joining, so it gets a second ssh.
    """

    def __init__(self, head: Address, gateway: str, config: Path | None, say: Callable[[str], None]) -> None:
        self._head = head
        self._gateway = gateway
        self._say = say
        self._command = ssh_command(config, "-N", "-oControlPath=none")
        self._scratch = Scratch()
        self._main: RemoteShell | None = None
        self._lane: RemoteShell | None = None
        self._said: set[str] = set()

    def control(self) -> str:
        if self._lane:
            self._lane.kill()
            self._lane = None
        if not self.is_open():
            self._main = self._forward({"control": self._head.port, "results": self._head.port + 1})
        return self._scratch.endpoint("control")

    def results(self) -> str:
        return self._scratch.endpoint("results")

    def lane(self, port: int) -> str:
        self._lane = self._forward({"lane": port})
        return self._scratch.endpoint("lane")

    def is_open(self) -> bool:
        return bool(self._main and self._main.running) and (self._lane is None or self._lane.running)

    def close(self) -> None:
        for ssh in (self._main, self._lane):
            if ssh:
                ssh.kill()
        self._scratch.close()

    def _forward(self, ports: dict[str, int]) -> RemoteShell:
        paths = {self._scratch.path / name: port for name, port in ports.items()}
        for path in paths:
            path.unlink(missing_ok=True)
        forwards = [f"-L{path}:{Address(self._head.host, port)}" for path, port in paths.items()]
        ssh = RemoteShell([*self._command, *forwards, "--", self._gateway])
        reader = threading.Thread(target=self._listen_to, args=(ssh,), daemon=True)
        reader.start()
        while reader.is_alive() and not all(path.exists() for path in paths):
            time.sleep(0.02)
        if not reader.is_alive():
            reason, final = ssh.last_words()
            if final:
                raise BadInput(f"Cannot open a tunnel through {self._gateway}: {reason}")
            self._say_once(f"Cannot open a tunnel through {self._gateway}: {reason}. Still trying.")
        return ssh

    def _listen_to(self, ssh: RemoteShell) -> None:
        for line in ssh.lines():
            if "administratively prohibited" in line:
                self._say_once(f"{self._gateway} refuses to forward to {self._head} and the ports above it.")

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text)
