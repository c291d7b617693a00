"""The system's ssh, so that the user's own config, agent and jump hosts apply."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from collections import deque
from collections.abc import Iterator
from pathlib import Path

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
    "Bad configuration option|Bad owner or permissions": "Mend the SSH config file.",
}
_CHATTER = re.compile(
    r"Warning: Permanently added|channel \d+: open failed: connect|connect[_ ]to \S+ port -?\d+:? failed"
)


def ssh_command(config: Path | None, *arguments: str) -> list[str]:
    if not shutil.which("ssh"):
        raise BadInput("There is no ssh command on this machine. Install the OpenSSH client.")
    options = [word for option in _OPTIONS for word in ("-o", option)]
    return ["ssh", *(["-F", str(config)] if config else []), *options, *arguments]


class SshProcess:
    """It dies with this process, and Ctrl-C does not reach it."""

    def __init__(self, command: list[str], first_input: bytes = b"") -> None:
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

    def forget_output(self) -> None:
        self._last_lines.clear()

    def last_words(self) -> tuple[str, bool]:
        """Why it ended, and whether the user must act before another try can work."""
        status = self._process.wait()
        said = " ".join(self._last_lines)[-600:]
        for symptom, remedy in _REMEDIES.items():
            if status == 255 and re.search(symptom, said):
                return f"{self._last_lines[-1]} {remedy}", True
        return said if said and status >= 0 else f"ssh {describe_exit(status)}", False

    @property
    def status(self) -> int | None:
        return self._process.returncode

    def kill(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
