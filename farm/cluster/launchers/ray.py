"""Supervisors as tasks on a running Ray cluster."""

import contextlib
import dataclasses
import importlib.util
import logging
import re
import shlex
import threading
from collections.abc import Callable
from typing import Any

from farm.cluster.events import Mailbox
from farm.cluster.keys import Endpoints, Ticket
from farm.cluster.launchers.base import (
    JOB_PATIENCE_SECONDS,
    SUPERVISOR,
    Ended,
    JobSettings,
    Launcher,
    shell_path,
)
from farm.cluster.options import Address, ClusterOptions
from farm.errors import BadInput, import_extra
from farm.process.python import python_command


class RayCluster:
    """The connection that this farm's tasks share. One that the caller has is used, and left open."""

    def __init__(self, options: ClusterOptions) -> None:
        self.settings = settings = JobSettings.parse(options, ("address",))
        self.cpus = settings.count("cpus", default=1, least=1)
        self._resources = {"num_cpus": self.cpus, "num_gpus": settings.count("gpus", default=0, least=0)}
        if "memory" in settings.values:
            self._resources["memory"] = _bytes(settings.values["memory"])
        if not importlib.util.find_spec("ray"):
            import_extra("ray", "ray")
        self._lock = threading.Lock()
        self._connected_here = False

    def connect(self) -> Any:
        with self._lock:
            ray = import_extra("ray", "ray")
            if not ray.is_initialized():
                address = self.settings.values.get("address", "auto")
                ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
                self._connected_here = True
            return ray

    def submit(self, ray: Any, ticket: Ticket) -> Any:
        python = shell_path(self.settings.values["python"]) if "python" in self.settings.values else '"$0"'
        run = f"exec {python} {shlex.join(python_command(*SUPERVISOR)[1:])}"
        task = ray.remote(max_retries=0, scheduling_strategy="SPREAD", **self._resources)(_make_task())
        return task.remote("\n".join([*self.settings.setup, run]), ticket.line())

    def close(self) -> None:
        if self._connected_here:
            import_extra("ray", "ray").shutdown()


class RayLauncher(Launcher):
    most_failures = 2

    def __init__(
        self, name: str, mailbox: Mailbox, secret: bytes, cluster: RayCluster, head: Address
    ) -> None:
        super().__init__(name, mailbox)
        self._secret = secret
        self._cluster = cluster
        self._head = head

    def _attempt(self) -> Ended:
        self.progress = "connecting to Ray"
        try:
            ray = self._cluster.connect()
        except ConnectionError as error:
            return Ended(f"{error} Start Ray, or set --launcher-arg address=HOST:PORT.", final=True)
        self.progress = "Ray has not yet found room for it"
        task = self._cluster.submit(ray, self._ticket(ray))
        try:
            while not ray.wait([task], timeout=0.25)[0]:
                if self._stopping.is_set() or self.absent_for() > JOB_PATIENCE_SECONDS * 1.5:
                    return Ended("its task stopped answering")
            return Ended(f"its task ended: {ray.get(task)}")
        except ray.exceptions.RayError as error:
            return Ended(f"its task ended: {type(error).__name__}")
        finally:
            with contextlib.suppress(Exception):
                ray.cancel(task, force=True)

    def _ticket(self, ray: Any) -> Ticket:
        settings = self._cluster.settings
        own = ray.util.get_node_ip_address() if self._head.is_wildcard else self._head.host
        host = settings.values.get("head", own)
        share = settings.device
        if not share.wants_gpu:
            # Ray counts cores but does not confine a task to them.
            share = dataclasses.replace(share, workers=self._cluster.cpus)
        route = Endpoints.of(Address(host, self._head.port))
        return Ticket(self.name, self._secret, route, share, JOB_PATIENCE_SECONDS)


def _make_task() -> Callable[[str, bytes], str]:
    """A nested function is sent whole, so Ray's own Python need not have farm."""

    def supervise(script: str, ticket: bytes) -> str:
        import contextlib
        import subprocess
        import sys

        command = ["bash", "-c", script, sys.executable]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
            assert process.stdin and process.stderr
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(ticket)
            last = ""
            for line in process.stderr:
                last = line.decode(errors="replace").strip() or last
                sys.stderr.write(line.decode(errors="replace"))
        return f"status {process.returncode}. {last[:500]}".strip()

    return supervise


def _bytes(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)I?B?", text.upper())
    if not found:
        raise BadInput(f"--launcher-arg memory must be a size such as 4G or 500M, not {text!r}.")
    return int(float(found[1]) * 1024 ** "KMGT".index(found[2] or "M") * 1024)
