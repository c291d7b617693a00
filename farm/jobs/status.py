"""How a run of any kind stands."""

import shlex
from collections import Counter
from typing import Any

from farm.report.document import Block, Caution, Code, Document, Section, Table, Text
from farm.report.numbers import count, duration
from farm.store.folder import RunFolder
from farm.store.results import Activity

_MOST_FAILURES = 10
_HOST_COLUMNS = {
    "name": "host",
    "state": "state",
    "workers": "workers",
    "units": "results stored",
    "units_per_second": "results a second",
    "troubles": "problems",
}


class Status:
    clean = True

    def __init__(self, run: RunFolder) -> None:
        self._path, self._kind = run.path, run.manifest.kind
        live = run.is_live()
        self._activity = activity = Activity.load(run.results)
        self.state = "finished" if activity.finished else "stopped"
        if live:
            self.state = "running"
        self._failures: Counter[str] = Counter()
        for _, reason, units, _ in run.results.failure_counts():
            self._failures[reason.rpartition("\n")[2]] += units
        stored = run.results.units_by_host()
        seen = {host["name"]: host for host in activity.hosts}
        self._hosts = [
            {
                "name": name,
                "state": seen[name]["state"] if name in seen and live else "",
                "workers": seen.get(name, {}).get("workers"),
                "units": stored.get(name, 0),
                "units_per_second": seen.get(name, {}).get("units_per_second") if live else None,
                "troubles": seen.get(name, {}).get("troubles", []),
            }
            for name in dict.fromkeys([*seen, *stored])
        ]

    def to_json(self) -> dict[str, Any]:
        activity = self._activity
        return {
            "run": str(self._path),
            "kind": self._kind,
            "state": self.state,
            "done": activity.done,
            "total": activity.total,
            "unit": activity.noun,
            "failed": self._failures.total(),
            "seconds": activity.seconds,
            "hosts": self._hosts,
            "failures": dict(self._failures.most_common(_MOST_FAILURES)),
            "warnings": activity.cautions,
        }

    def document(self) -> Document:
        activity = self._activity
        answer = (
            f"The {self._kind} run in {self._path} is {self.state}: {activity.done:,} of "
            f"{count(activity.total, activity.noun or 'result')} in {duration(activity.seconds)}."
        )
        blocks: list[Block] = list(map(Caution, activity.cautions))
        if self._hosts:
            blocks.append(self._host_table())
        elif self.state == "running":
            blocks.append(Text("No host has joined yet."))
        if self._failures:
            common = self._failures.most_common(_MOST_FAILURES)
            blocks.append(
                Table("Failures", ["count", "reason"], [[units, reason] for reason, units in common])
            )
        if self.state == "stopped":
            cause = activity.stopped_by.partition("\n")[0] or "its process ended without saying why"
            blocks += [Text(f"Cause: {cause}"), Code(shlex.join(["farm", "resume", str(self._path)]))]
        return Document("Status", answer, [Section("", blocks)])

    def _host_table(self) -> Table:
        hosts = [host | {"troubles": "; ".join(host["troubles"])} for host in self._hosts]
        keys = [key for key in _HOST_COLUMNS if any(host[key] not in (None, "") for host in hosts)]
        return Table(
            "Hosts", [_HOST_COLUMNS[key] for key in keys], [[host[key] for key in keys] for host in hosts]
        )
