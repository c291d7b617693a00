"""The trials in the paths that a user gives: CSV files of sessions, SB3's logs and farm's runs."""

import dataclasses
import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from farm.errors import BadInput, did_you_mean
from farm.files import walk_folders
from farm.inputs.experiments import Address, Origin, grouped, name_methods
from farm.inputs.labels import Labels, labels_of, require_used
from farm.inputs.tables import MissingColumns, read_numbers
from farm.inputs.yaml_files import read_yaml
from farm.jobs.analyze import training_logs
from farm.jobs.analyze.trials import Environment, Mode, Reading, Session, Trial, flat_settings
from farm.jobs.episodes.checkpoints import Checkpoints, checkpoint_series
from farm.jobs.episodes.job import EpisodeJob
from farm.jobs.episodes.result import PolicyResult
from farm.jobs.episodes.score import Score
from farm.jobs.job import load_job
from farm.policies.names import Label, distinct_names
from farm.stats.learning_curves import LEAST_POINTS
from farm.store.folder import RunFolder, is_run_folder

Found = list[tuple[Label, Trial]]

_TABLES = (".csv", ".tsv")
_WHAT_TO_GIVE = (
    "Give CSV files with the columns frame and total_reward, folders with evaluations.npz, monitor.csv, "
    "progress.csv or TensorBoard's event files, or a farm run over checkpoints."
)
_SLM_NAME = re.compile(r"(?P<trial>(?P<spec>.+)_t\d+)_s\d+(?=_session_df(_eval|_train)?$)", re.IGNORECASE)
_MODE = re.compile(r"(?:^|[\W_])(eval|train)$", re.IGNORECASE)
_NOT_SETTINGS = ("name", "meta", "search")


def find_trials(
    paths: Sequence[Path], mode: Mode | None, score: str = "return", labels: Labels = ()
) -> tuple[list[Trial], list[str]]:
    """The trials, and what the user should know of how they were read."""
    if not paths:
        raise BadInput(f"No logs were given. {_WHAT_TO_GIVE}")
    reading = Reading(mode, score)
    files, runs = _contents(paths)
    logs = dict.fromkeys(filter(training_logs.is_log, files))
    tables = {path: named for path, named in files.items() if path not in logs}
    found = [
        *_csv_trials(tables, reading),
        *training_logs.read_trials(list(logs), reading),
        *_farm_trials(runs, reading),
    ]
    found = _long_enough(found, reading.warnings)
    if not found:
        where = ", ".join(map(str, paths))
        causes = reading.warnings[:5] or [_WHAT_TO_GIVE]
        raise BadInput(" ".join([f"There is no learning curve in {where}.", *causes]))
    found = _pooled(found, labels, reading.labels)
    names = distinct_names([label for label, _ in found])
    trials = [replace(trial, name=name) for name, (_, trial) in zip(names, found, strict=True)]
    return trials, list(dict.fromkeys(reading.warnings))


def _pooled(found: Found, labels: Labels, stored: Labels) -> Found:
    """Joins trials that have one label, or that differ only in the seed in their paths."""
    addresses = [training_logs.address_of(Path(*label.parts)) for label, _ in found]
    folders = [Path(*label.parts) for label, _ in found]
    sources = [trial.sessions[0].source for _, trial in found]
    require_used(labels, [*folders, *sources], "learning curve")
    choices = zip(
        labels_of(folders, labels), labels_of(sources, labels), labels_of(folders, stored), strict=True
    )
    given = [next(filter(None, names), None) for names in choices]

    def key(place: int) -> Hashable:
        trial, address = found[place][1], addresses[place]
        if given[place]:
            return str(trial.env), trial.mode, given[place]
        if address.number and not trial.settings:
            return str(trial.env), trial.mode, address.parts
        return place

    methods = name_methods(addresses)
    groups = grouped(range(len(found)), key).values()
    uses = Counter(methods[places[0]] for places in groups)
    pooled = []
    for places in groups:
        first = places[0]
        label, trial = found[first]
        if given[first]:
            label = Label((str(trial.env) or "unnamed", trial.mode or "logs", str(given[first])), 1)
        elif key(first) != first:
            parts = addresses[first].parts
            label = Label((*parts, methods[first]) if uses[methods[first]] == 1 else parts, 1)
        if len(places) > 1:
            trial = _joined([found[place][1] for place in places])
        pooled.append((label, trial))
    return pooled


def _joined(trials: Sequence[Trial]) -> Trial:
    sessions = [session for trial in trials for session in trial.sessions]
    if len({session.name for session in sessions}) < len(sessions):
        names = distinct_names([Label((*Path(each.source).parent.parts, each.name), 1) for each in sessions])
        sessions = [replace(session, name=name) for session, name in zip(sessions, names, strict=True)]
    shared = set.intersection(*(set(trial.settings.items()) for trial in trials))
    settings = {key: value for key, value in trials[0].settings.items() if (key, value) in shared}
    irregular = any(trial.irregular for trial in trials)
    return replace(trials[0], sessions=sessions, settings=settings, irregular=irregular)


def _contents(paths: Sequence[Path]) -> tuple[dict[Path, bool], dict[Path, bool]]:
    """Files and farm runs, each once, and whether the user named each."""
    files: dict[Path, bool] = {}
    runs: dict[Path, bool] = {}
    for given in paths:
        if not os.path.exists(given):  # noqa: PTH110 (Path's raises for a name that is too long)
            nearby = [path.name for path in given.parent.glob("*")] if os.path.isdir(given.parent) else []  # noqa: PTH112
            raise BadInput(f"{given} does not exist.{did_you_mean(given.name, nearby) or ' Check the path.'}")
        if not given.is_dir():
            files[given.parent.resolve() / given.name] = True
            continue
        for folder, names in walk_folders(given):
            folder = folder.resolve()
            if is_run_folder(folder):
                runs[folder] = runs.get(folder) or folder == given.resolve()
            for path in (folder / name for name in names):
                if path.suffix.lower() in _TABLES or training_logs.is_log(path):
                    files.setdefault(path, False)
    return files, runs


def _long_enough(found: Found, warnings: list[str]) -> Found:
    kept = []
    for label, trial in found:
        sessions = []
        for session in trial.sessions:
            if len(session.returns) < LEAST_POINTS:
                is_zoo = session.source.endswith(training_logs.EVALUATIONS)
                warnings.append(
                    f"Left out: {session.source} has {len(session.returns)} of the {LEAST_POINTS} points "
                    f"that a session needs.{' --mode train reads the monitor files.' if is_zoo else ''}"
                )
            elif set(session.returns) == {None}:
                warnings.append(f"Left out: every return in {session.source} is empty.")
            else:
                sessions.append(session)
        if sessions:
            kept.append((label, replace(trial, sessions=sessions)))
    return kept


def _csv_trials(files: dict[Path, bool], reading: Reading) -> Found:
    """`files` says of each whether the user named it. One that was only found may be some other table."""
    chosen = _of_one_mode(list(files), reading.mode, reading.warnings)
    names = {path: _SLM_NAME.match(path.stem) for path in chosen}
    copies = Counter(name[0] for name in names.values() if name)
    # Two runs of one spec give their files the same names, and only their folders tell them apart.
    rerun = {name["trial"] for name in names.values() if name and copies[name[0]] > 1}
    groups: dict[tuple[Path | None, str], list[Path]] = defaultdict(list)
    for path, name in names.items():
        trial = name["trial"] if name else ""
        groups[path.parent if not name or trial in rerun else None, trial].append(path)
    trials = []
    for (_, trial), paths in groups.items():
        folder = paths[0].parent
        if trial:
            above = folder.parent if folder.name == "info" else folder
            trials.append((Label((*above.parts, trial), 1), _slm_trial(paths, reading)))
        elif sessions := _other_sessions(paths, files, reading):
            trials.append((Label(folder.parts, 1), Trial("", sessions, mode=_mode(paths[0]))))
    return trials


def _read_session(path: Path, name: str, reading: Reading) -> Session:
    column = "total_reward" if reading.score == "return" else reading.score
    table = read_numbers(path, ["frame", column], ["opt_step"])
    warnings = reading.warnings
    warnings += table.warnings
    frames = table.columns["frame"]
    if len(wrong := table.lines[~(frames >= 0)]):
        raise BadInput(f"{path}, line {wrong[0]}: the frame is empty or negative. Fix or remove that line.")
    order = np.argsort(frames, kind="stable")
    if len(back := table.lines[1:][np.diff(frames) < 0]):
        if len(np.unique(frames)) < len(frames):
            raise BadInput(f"{path}, line {back[0]}: the frames start again. Give each session its own file.")
        warnings.append(f"{path}, line {back[0]}: the frames are out of order, so the rows were sorted.")
    elif len(again := table.lines[1:][np.diff(frames) == 0]):
        warnings.append(f"{path}, line {again[0]}: a frame is repeated. Each of its rows counts as a point.")
    return Session.of(name, path, *(table.columns[key][order] for key in ("frame", column, "opt_step")))


def _mode(path: Path) -> Mode | None:
    found = _MODE.search(path.stem)
    return None if not found else "eval" if found[1].lower() == "eval" else "train"


def _of_one_mode(paths: Sequence[Path], asked: Mode | None, warnings: list[str]) -> list[Path]:
    present = {_mode(path) for path in paths}
    mode = asked or ("eval" if "eval" in present else "train")
    chosen = [path for path in paths if _mode(path) in (mode, None)]
    stems = {_MODE.sub("", path.stem) for path in chosen}
    if lost := [path for path in paths if _MODE.sub("", path.stem) not in stems]:
        more = f" and {len(lost) - 1} more like it" if len(lost) > 1 else ""
        warnings.append(
            f"Left out, as it has no {mode} file beside it: {lost[0]}{more}. "
            f"--mode {_mode(lost[0])} reads it."
        )
    return chosen


def _other_sessions(paths: Sequence[Path], named: dict[Path, bool], reading: Reading) -> list[Session]:
    sessions, passed_over = [], []
    for path in paths:
        try:
            sessions.append(_read_session(path, path.stem, reading))
        except MissingColumns as error:
            if named[path]:
                raise
            passed_over.append(f"Left out: {error}")
    # Alone, such a file is a summary or a data set. Beside sessions it may be one that went wrong.
    if sessions or reading.score != "return":
        reading.warnings += passed_over
    return sessions


def _slm_trial(paths: Sequence[Path], reading: Reading) -> Trial:
    sessions = [_read_session(path, re.split("(?i)_session_df", path.stem)[0], reading) for path in paths]
    spec = _slm_spec(paths[0])
    env = spec.get("env")
    env = env[0] if isinstance(env, list) and env else env
    env_id = str(env.get("name") or "") if isinstance(env, dict) else ""
    settings = flat_settings({key: value for key, value in spec.items() if key not in _NOT_SETTINGS})
    return Trial("", sessions, Environment(env_id), settings, _mode(paths[0]))


def _slm_spec(path: Path) -> dict[str, Any]:
    """SLM Lab keeps the session files in `info/`, and the specs one folder up."""
    name = _SLM_NAME.match(path.stem)
    for stem in (name["trial"], name[0], name["spec"]) if name else ():
        for folder in (path.parent, path.parent.parent):
            if (file := folder / f"{stem}_spec.json").is_file():
                spec = read_yaml(file)
                return spec if isinstance(spec, dict) else {}
    return {}


def _farm_trials(folders: dict[Path, bool], reading: Reading) -> Found:
    """`folders` says of each whether the user named it."""
    mode, warnings = reading.mode, reading.warnings
    sessions = {}
    for folder, named in folders.items():
        found = [] if mode == "train" else _series_of(folder, reading)
        if named and not found:
            warnings.append(
                f"Left out: {folder} holds no training episodes, only evaluations."
                if mode == "train"
                else f"Left out: {folder} is not a run over three or more checkpoints of one training run. "
                "`farm eval --checkpoints all` makes one."
            )
        for series in found:
            if any(not result.finished or result.unscored for result in series.results):
                warnings.append(f"{folder} has unfinished or failed episodes, which its curve leaves out.")
            sessions[_training_run(series)] = Session.of(
                series.origin.run, folder, series.steps, series.means
            )
    _drop_repeats(sessions, warnings)
    return training_logs.group_into_trials(sessions)


def _series_of(folder: Path, reading: Reading) -> list[Checkpoints]:
    key = reading.score
    with RunFolder.open(folder) as run:
        job = load_job(run)
        if not isinstance(job, EpisodeJob) or job.kind not in ("eval", "compare"):
            return []
        wanted = job.wanted(run)
        if key != job.score.key:
            job = replace(job, score=Score(key))
        # Fresh episodes are those of picks alone.
        results = [
            PolicyResult(spec, job.read(run, index, [part for part in parts if not part.start]), None, origin)
            for index, (spec, parts, origin) in enumerate(
                zip(job.specs, wanted, job.training_origins(), strict=True)
            )
        ]
    if results and not any(result.summary.count for result in results):
        raise BadInput(f"{folder} has no episode that gave {key}. Evaluate again with --metric {key}.")
    found = checkpoint_series(results)
    named = (each.origin for each in found if each.results[0].policy in job.labels)
    reading.labels += [(origin.method, str(_place(origin))) for origin in named]
    return found


def _place(origin: Origin) -> Path:
    """The training run's folder, with its name added if that folder may hold others."""
    name = origin.run.replace("/", "_")
    named = Address.of(origin.folder.parts).number or origin.folder.name in origin.run.split("/")
    return origin.folder if named else origin.folder / name


def _training_run(series: Checkpoints) -> training_logs.TrainingRun:
    spec, origin = series.results[0].spec, series.origin
    # A factory's label may be the id of an environment that it has changed.
    env_id = f"{spec.env.id} (made in Python)" if spec.env.factory else spec.env.id
    limit = spec.max_steps if spec.info.time_limit != spec.max_steps else None
    run = training_logs.read_training_run(origin.folder, [], "eval")
    return dataclasses.replace(
        run,
        folder=_place(origin),
        env=Environment(env_id, spec.env.arguments, spec.env.imports, limit),
        settings=run.settings and {**run.settings, "actions": spec.mode},
    )


def _drop_repeats(sessions: dict[training_logs.TrainingRun, Session], warnings: list[str]) -> None:
    """Two evaluations of one training run would pass off episode noise as variation between runs."""
    first: dict[tuple[Path, str, str], Session] = {}
    for run, session in list(sessions.items()):
        kept = first.setdefault((run.folder, str(run.env), repr(run.settings)), session)
        if kept is not session:
            warnings.append(f"Left out: {session.source} scores the same training run as {kept.source}.")
            del sessions[run]
