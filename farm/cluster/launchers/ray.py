"""Supervisors as tasks on a running Ray cluster."""

import contextlib
import importlib.util
import logging
import re
import threading
from collections.abc import Callable
from typing import Any

import msgspec

from farm.cluster.events import Mailbox
from farm.cluster.keys import Ticket
from farm.cluster.launchers.base import (
    Ended,
    JobLauncher,
    JobSettings,
)
from farm.cluster.options import Address, ClusterOptions, Share
from farm.errors import BadInput, import_extra


class RayCluster:
    """The connection that this farm's tasks share. One that the caller has is used, and left open."""

    def __init__(self, options: ClusterOptions) -> None:
        self.settings = settings = JobSettings.parse(options, ("address",))
        self._resources = {on_gpu: _resources(settings, on_gpu) for on_gpu in (False, True)}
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
        resources = self._resources[ticket.share.wants_gpu]
        task = ray.remote(max_retries=0, scheduling_strategy="SPREAD", **resources)(_make_task())
        return task.remote(self.settings.script('"$0"'), ticket.line())

    def close(self) -> None:
        if self._connected_here:
            import_extra("ray", "ray").shutdown()


class RayLauncher(JobLauncher):
    """Keeps one task on the cluster."""

    def __init__(
        self, name: str, mailbox: Mailbox, secret: bytes, cluster: RayCluster, head: Address
    ) -> None:
        super().__init__(name, mailbox, secret, cluster.settings)
        self._cluster = cluster
        self._head = head

    def _run_job(self, on_gpu: bool) -> Ended:
        self.progress = "connecting to Ray"
        try:
            ray = self._cluster.connect()
        except ConnectionError as error:
            return Ended(f"{error} Start Ray, or set --launcher-arg address=HOST:PORT.", final=True)
        self.progress = "Ray has not yet found room for it"
        task = self._cluster.submit(ray, self._ticket(ray, on_gpu))
        try:
            while not ray.wait([task], timeout=0.25)[0]:
                if self.is_outdated:
                    return Ended("its task has no GPU, which the run now needs", blameless=True)
                if self._stopping.is_set() or self.has_been_away_too_long():
                    return Ended("its task stopped answering")
            return Ended(f"its task ended: {ray.get(task)}")
        except ray.exceptions.RayError as error:
            return Ended(f"its task ended: {type(error).__name__}")
        finally:
            with contextlib.suppress(Exception):
                ray.cancel(task, force=True)

    def _ticket(self, ray: Any, on_gpu: bool) -> Ticket:
        own = ray.util.get_node_ip_address() if self._head.is_wildcard else self._head.host
        ticket = self._settings.ticket(self.name, self._secret, Address(own, self._head.port), on_gpu)
        # Ray counts cores but does not confine a task to them.
        cores = self._settings.cpus(on_gpu)
        return msgspec.structs.replace(ticket, cores=cores, share=ticket.share if on_gpu else Share(cores))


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


def _resources(settings: JobSettings, on_gpu: bool) -> dict[str, int]:
    gpus = settings.count("gpus", default=int(on_gpu), least=0)
    resources = {"num_cpus": settings.cpus(on_gpu), "num_gpus": gpus}
    if "memory" in settings.values:
        resources["memory"] = _bytes(settings.values["memory"])
    return resources


def _bytes(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)I?B?", text.upper())
    if not found:
        raise BadInput(f"--launcher-arg memory must be a size such as 4G or 500M, not {text!r}.")
    return int(float(found[1]) * 1024 ** "KMGT".index(found[2] or "M") * 1024)
