"""Checks a farm's hosts ahead of a run, by having each do a little of the real work."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from farm.cluster.events import Canary, CanaryDiffers, CanarySet, Finished, HostJoined, HostStatus, Notice
from farm.cluster.head.canaries import digest_columns
from farm.cluster.keys import default_key_file, fingerprint, read_key
from farm.cluster.options import LOCAL, ClusterOptions
from farm.errors import BadInput, FarmError
from farm.jobs.episodes.job import task_name
from farm.jobs.evaluate import Evaluation
from farm.jobs.job import describe_placements
from farm.jobs.session import Session
from farm.report.document import Block, Code, Document, Facts, Section, Table, Text
from farm.report.numbers import count
from farm.work import Rows, Task

_SETTLING_SECONDS = 0.3
"""Longer than the collector takes to refresh its list of hosts."""
_UNSETTLED = {
    "starting": "It did not join in time. Give it longer with --wait.",
    "checking": "Its test episodes did not finish in time. Give them longer with --wait.",
    "working": "Its episodes did not finish in time. Give them longer with --wait.",
}


class Checkup:
    """Runs as it is made, and is then the result."""

    def __init__(self, session: Session, job: Evaluation, wait: float) -> None:
        self._session = session
        self._wait = wait
        self._checked = [f"{spec.name} on {spec.env.id}" for spec in job.specs]
        self._placements = job.placements("cuda") if session.options.wants_gpu else []
        self._rows: list[Rows] = []
        self._hosts: dict[str, HostStatus] = {}
        self._kinds: dict[str, dict[str, str]] = {}
        self._troubles: dict[str, list[str]] = {}
        self._problems: list[str] = []
        self._canary: Canary | None = None
        self._key = self._check_key(session.options)
        tasks = [
            spec.task(task_name(index), job.seed, spec.files(session.helper), job.shipped)
            for index, spec in enumerate(job.specs)
        ]
        session.helper.close()
        for task in tasks:
            self._try(task)
            if self._problems:
                break

    @property
    def clean(self) -> bool:
        return not (self._problems or any(self._troubles.values()))

    def to_json(self) -> dict[str, Any]:
        hosts = [
            {
                "name": name,
                "ready": not self._troubles[name],
                "workers": host.workers,
                "kind": self._kinds.get(name, {}),
                "troubles": self._troubles[name],
            }
            for name, host in self._hosts.items()
        ]
        return {"ready": self.clean, "key": self._key, "hosts": hosts, "problems": self._problems}

    def document(self) -> Document:
        troubled = [name for name, troubles in self._troubles.items() if troubles]
        hosts = count(len(self._hosts), "host")
        if self.clean:
            answer = (
                f"Ready: {hosts} with {count(sum(host.workers for host in self._hosts.values()), 'worker')}."
            )
        else:
            answer = f"Not ready: {len(troubled)} of {hosts} had trouble." if troubled else "Not ready."
        rows = [
            [name, "no" if name in troubled else "yes", host.workers, self._device(name)]
            for name, host in self._hosts.items()
        ]
        devices = [("Device", describe_placements(self._placements))] if self._placements else []
        blocks: list[Block] = [
            Facts([("Checked", ", ".join(self._checked)), *devices, ("Key", self._key)]),
            Table("Hosts", ["host", "ready", "workers", "runs on"], rows),
            self._versions(),
            *(Text(f"{name}: {trouble}") for name in troubled for trouble in self._troubles[name]),
            *map(Code, self._problems),
        ]
        return Document("Doctor", answer, [Section("", blocks)])

    def _check_key(self, options: ClusterOptions) -> str:
        path = options.key_file or default_key_file()
        if not path.exists():
            return f"none at {path}; only --listen and `farm worker` need one"
        try:
            return f"{fingerprint(read_key(path))} in {path}"
        except BadInput as error:
            self._problems.append(str(error))
            return f"unusable, in {path}"

    def _try(self, task: Task) -> None:
        collector = self._session.collector
        collector.begin_run(check_every_host=True)
        collector.submit(dataclasses.replace(task, canary=task.canary or task.grain), 0, task.grain)
        self._rows = []
        self._canary = None
        try:
            self._await_hosts(task)
            if self._placements and task.uses_gpu and task.canary and not self._problems:
                self._check_independence(task)
        except FarmError as error:
            self._problems.append(str(error))
        for host in collector.hosts():
            self._note_host(host)
        if self._awaits_a_joiner(collector.hosts()):
            self._problems.append(f"No host joined within {self._wait:g} s. Start `farm worker` there first.")
        collector.end_run()

    def _await_hosts(self, task: Task) -> None:
        collector = self._session.collector
        began = time.monotonic()
        while (waited := time.monotonic() - began) < self._wait:
            self._note(task, collector.poll(0.1))
            if waited > _SETTLING_SECONDS and self._settled(collector.hosts()):
                break
        self._note(task, collector.poll(0))

    def _check_independence(self, task: Task) -> None:
        """Plays the canary's episodes again, each without the others beside it."""
        if self._canary is None:
            return
        if not self._canary.digests:
            self._problems.append(
                "On the GPU, the same episodes gave other results when played a second time."
            )
            return
        self._rows = []
        for start in range(0, self._canary.units, task.grain):
            self._session.collector.submit(task, start, start + task.grain)
        self._await_hosts(task)
        parts = sorted(self._rows, key=lambda rows: rows.start)
        if len(parts) * task.grain < self._canary.units or self._problems:
            return
        returns = np.concatenate([rows.columns["return"] for rows in parts])
        alone = digest_columns(Rows(0, len(returns), {"return": returns}))
        if alone["return"] != self._canary.digests["return"]:
            self._problems.append("On the GPU, an episode's return depends on which others are in its batch.")

    def _settled(self, hosts: Sequence[HostStatus]) -> bool:
        return not self._awaits_a_joiner(hosts) and not any(host.state in _UNSETTLED for host in hosts)

    def _awaits_a_joiner(self, hosts: Sequence[HostStatus]) -> bool:
        return bool(self._session.options.listen) and all(host.name == LOCAL for host in hosts)

    def _note(self, task: Task, events: Sequence[object]) -> None:
        for event in events:
            match event:
                case HostJoined(name, kind):
                    self._kinds[name] = kind
                case CanaryDiffers(host, difference) if task.canary:
                    self._troubles.setdefault(host, []).append(difference)
                case Finished(_, rows) if rows.failures:
                    self._problems.append(f"The first episode failed:\n{next(iter(rows.failures.values()))}")
                case Finished(_, rows):
                    self._rows.append(rows)
                case CanarySet(canary):
                    self._canary = canary
                case Notice(text, warning=False):
                    self._session.display.say(text)

    def _note_host(self, host: HostStatus) -> None:
        self._hosts[host.name] = host
        troubles = self._troubles.setdefault(host.name, [])
        # A head node with no GPU, and so no workers, is doing as it was asked.
        has_no_gpu = self._session.options.local.wants_gpu and "gpu" not in self._kinds.get(host.name, {})
        if host.name == LOCAL and host.state == "idle" and has_no_gpu:
            return
        found = [*host.troubles, *filter(None, [_UNSETTLED.get(host.state)])]
        troubles += [trouble for trouble in found if trouble not in troubles]
        if not troubles and host.state != "idle":
            troubles.append(f"It is {host.state}.")

    def _device(self, name: str) -> str:
        kind = self._kinds.get(name, {})
        return kind.get("gpu") or kind.get("cpu", "")

    def _versions(self) -> Table:
        rows = []
        for package in dict.fromkeys(key for kind in self._kinds.values() for key in kind):
            hosts: dict[str, list[str]] = {}
            for name, kind in self._kinds.items():
                hosts.setdefault(kind.get(package, "missing"), []).append(name)
            if package not in ("cpu", "gpu"):
                each = [f"{version} on {', '.join(names)}" for version, names in hosts.items()]
                rows.append([package, "; ".join(each if len(hosts) > 1 else hosts)])
        return Table("Versions", ["package", "version"], rows)
