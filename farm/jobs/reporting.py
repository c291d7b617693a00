"""The report of a run of any kind: its job's own sections, then those that all runs have."""

import dataclasses
import shlex
from collections.abc import Iterator
from typing import Any

import yaml

from farm.jobs.job import Job
from farm.report.document import (
    FAILURES,
    Block,
    Caution,
    Code,
    Document,
    Facts,
    Failure,
    Section,
    Share,
    Table,
    Text,
    failures_section,
)
from farm.report.numbers import count, duration
from farm.store.folder import RunFolder
from farm.store.results import Activity

REPORT = "report.html"
_MOST_LISTED = 50
_MOST_REQUEST_CHARACTERS = 100_000


def report_of(job: Job, run: RunFolder) -> Document:
    document = with_run_sections(job.result(run).document(), job, run)
    activity = Activity.load(run.results)
    if activity.finished:
        return document
    state = "is still running" if run.is_live() else "stopped early"
    cause = activity.stopped_by.partition("\n")[0].rstrip(".")
    caution = Caution(
        f"This run {state}{f' ({cause})' if cause else ''}, so these are the results of {activity.done:,} of "
        f"{count(activity.total, activity.noun or 'result')}."
    )
    return dataclasses.replace(document, sections=[Section("", [caution]), *document.sections])


def with_run_sections(document: Document, job: Job, run: RunFolder) -> Document:
    activity = Activity.load(run.results)
    explained = any(section.title == FAILURES for section in document.sections)
    sections = [
        *([] if explained else [_failures(run, activity)]),
        Section("Hosts", list(_hosts(run, activity))),
        Section("Run it again", list(_again(job, run, activity))),
    ]
    return dataclasses.replace(document, sections=[*document.sections, *sections])


def _failures(run: RunFolder, activity: Activity) -> Section:
    failures = [Failure(reason, units) for _, reason, units, _ in run.results.failure_counts()]
    stop = [Code(activity.stopped_by)] if "\n" in activity.stopped_by else []
    return failures_section(failures, activity.noun or "result", stop)


def _hosts(run: RunFolder, activity: Activity) -> Iterator[Block]:
    yield from map(Caution, activity.cautions)
    stored = run.results.units_by_host()
    seen = {host["name"]: host for host in activity.hosts}
    rows = []
    for name in dict.fromkeys([*stored, *seen]):
        kind, host = activity.host_kinds.get(name, {}), seen.get(name, {})
        versions = run.manifest.versions
        differing = [f"{key} {value}" for key, value in kind.items() if versions.get(key, value) != value]
        share = Share(stored.get(name, 0) / (sum(stored.values()) or 1))
        notes = "; ".join([*differing, *host.get("troubles", [])])
        rows.append([name, kind.get("cpu"), host.get("workers"), share, notes])
    if stored:
        columns = ["host", "processor", "workers", "share of the work", "other versions and problems"]
        width = len(columns) - (not any(row[-1] for row in rows))
        yield Table("Hosts", columns[:width], [row[:width] for row in rows])


def _again(job: Job, run: RunFolder, activity: Activity) -> Iterator[Block]:
    manifest = run.manifest
    if manifest.command:
        yield Code(f"cd {shlex.quote(manifest.folder)}\n{shlex.join(['farm', *_arguments(job, run)])}")
    else:
        yield Text(f"This run was started from Python, in {manifest.folder}.")
    versions = {**next(iter(activity.host_kinds.values()), {}), **manifest.versions}
    yield Facts(
        [
            *job.plan().facts,
            ("Started", manifest.created.replace("T", " ").replace("+00:00", " UTC")),
            ("Took", duration(activity.seconds)),
            (
                "Versions",
                ", ".join(f"{name} {version}" for name, version in versions.items() if name != "cpu"),
            ),
        ]
    )
    if files := dict(_files(manifest.job)):
        yield Table("Input files", ["file", "SHA-256"], list(files.items()))
    request = yaml.safe_dump(
        _abridged(manifest.job), default_flow_style=None, allow_unicode=True, sort_keys=False
    )
    if len(request) <= _MOST_REQUEST_CHARACTERS:
        yield Text("The request as it was resolved, without empty values. run.json holds all of it.")
        yield Code(request.rstrip())


def _arguments(job: Job, run: RunFolder) -> list[str]:
    """For a new folder, and with the size that the run has now, which a resume may have raised."""
    dropped = ["--out", *([f"--{job.size}"] if job.size else [])]
    given, kept = iter(run.manifest.command), []
    for argument in given:
        if argument in dropped:
            next(given, None)
        elif argument.partition("=")[0] not in dropped:
            kept.append(argument)
    end = kept.index("--") if "--" in kept else len(kept)
    size = [f"--{job.size}", str(getattr(job, job.size))] if job.size else []
    return [*kept[:end], *size, *kept[end:]]


def _files(value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and {"path", "sha256"} <= value.keys():
        yield value["path"], value["sha256"]
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _files(inner)


def _abridged(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _abridged(inner) for key, inner in value.items() if inner not in (None, "", [], {})}
    if isinstance(value, list | tuple):
        return f"{len(value):,} values" if len(value) > _MOST_LISTED else list(map(_abridged, value))
    return value
