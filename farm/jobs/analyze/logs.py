"""The trials in the paths that a user gives: CSV files of sessions, SB3's logs and farm's runs."""

import dataclasses
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from farm.errors import BadInput, did_you_mean
from farm.inputs.tables import MissingColumns, read_numbers
from farm.inputs.trees import walk_folders
from farm.inputs.yaml_files import read_yaml
from farm.jobs.analyze import sb3_logs
from farm.jobs.analyze.trials import Environment, Mode, Session, Trial, flat_settings
from farm.jobs.episodes.checkpoints import Checkpoints, checkpoint_series
from farm.jobs.episodes.job import EpisodeJob
from farm.jobs.job import load_job
from farm.policies.names import Label, distinct_names
from farm.stats.learning_curves import LEAST_POINTS
from farm.store.folder import RunFolder, is_run_folder

_TABLES = (".csv", ".tsv")
_WHAT_TO_GIVE = (
    "Give CSV files with the columns frame and total_reward, folders with evaluations.npz or monitor.csv, "
    "or a farm run over checkpoints."
)
_SLM_NAME = re.compile(r"(?P<trial>(?P<spec>.+)_t\d+)_s\d+(?=_session_df(_eval|_train)?$)", re.IGNORECASE)
_MODE = re.compile(r"(?:^|[\W_])(eval|train)$", re.IGNORECASE)
_NOT_SETTINGS = ("name", "meta", "search")


def find_trials(paths: Sequence[Path], mode: Mode | None) -> tuple[list[Trial], list[str]]:
    """The trials, and what the user should know of how they were read."""
    if not paths:
        raise BadInput(f"No logs were given. {_WHAT_TO_GIVE}")
    warnings: list[str] = []
    files, runs = _contents(paths)
    logs = [path for path in files if sb3_logs.is_log(path)]
    tables = {path: named for path, named in files.items() if not sb3_logs.is_log(path)}
    found = [
        *_csv_trials(tables, mode, warnings),
        *sb3_logs.read_trials(logs, mode, warnings),
        *_farm_trials(runs, mode, warnings),
    ]
    found = _long_enough(found, warnings)
    if not found:
        where = ", ".join(map(str, paths))
        raise BadInput(
            " ".join([f"There is no learning curve in {where}.", *(warnings[:5] or [_WHAT_TO_GIVE])])
        )
    names = distinct_names([label for label, _ in found])
    trials = [
        msgspec.structs.replace(trial, name=name) for name, (_, trial) in zip(names, found, strict=True)
    ]
    return trials, warnings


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
                if path.suffix.lower() in _TABLES or sb3_logs.is_log(path):
                    files.setdefault(path, False)
    return files, runs


def _long_enough(found: list[tuple[Label, Trial]], warnings: list[str]) -> list[tuple[Label, Trial]]:
    kept = []
    for label, trial in found:
        sessions = []
        for session in trial.sessions:
            if len(session.returns) < LEAST_POINTS:
                is_zoo = session.source.endswith(sb3_logs.EVALUATIONS)
                warnings.append(
                    f"Left out: {session.source} has {len(session.returns)} of the {LEAST_POINTS} points "
                    f"that a session needs.{' --mode train reads the monitor files.' if is_zoo else ''}"
                )
            elif set(session.returns) == {None}:
                warnings.append(f"Left out: every return in {session.source} is empty.")
            else:
                sessions.append(session)
        if sessions:
            kept.append((label, msgspec.structs.replace(trial, sessions=sessions)))
    return kept


def _csv_trials(files: dict[Path, bool], mode: Mode | None, warnings: list[str]) -> list[tuple[Label, Trial]]:
    """`files` says of each whether the user named it. One that was only found may be some other table."""
    chosen = _of_one_mode(list(files), mode, warnings)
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
            trials.append((Label((*above.parts, trial), 1), _slm_trial(paths, warnings)))
        elif sessions := _other_sessions(paths, files, warnings):
            trials.append((Label(folder.parts, 1), Trial("", sessions, mode=_mode(paths[0]))))
    return trials


def _read_session(path: Path, name: str, warnings: list[str]) -> Session:
    table = read_numbers(path, ["frame", "total_reward"], ["opt_step"])
    warnings += table.cautions
    frames = table.columns["frame"]
    if len(wrong := table.lines[~(frames >= 0)]):
        raise BadInput(f"{path}, line {wrong[0]}: the frame is empty or negative. Mend or remove that line.")
    order = np.argsort(frames, kind="stable")
    if len(back := table.lines[1:][np.diff(frames) < 0]):
        if len(np.unique(frames)) < len(frames):
            raise BadInput(f"{path}, line {back[0]}: the frames start again. Give each session its own file.")
        warnings.append(f"{path}, line {back[0]}: the frames are out of order, so the rows were sorted.")
    elif len(again := table.lines[1:][np.diff(frames) == 0]):
        warnings.append(f"{path}, line {again[0]}: a frame is repeated. Each of its rows counts as a point.")
    return Session.of(
        name, path, *(table.columns[key][order] for key in ("frame", "total_reward", "opt_step"))
    )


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


def _other_sessions(paths: Sequence[Path], named: dict[Path, bool], warnings: list[str]) -> list[Session]:
    sessions, passed_over = [], []
    for path in paths:
        try:
            sessions.append(_read_session(path, path.stem, warnings))
        except MissingColumns as error:
            if named[path]:
                raise
            passed_over.append(f"Left out: {error}")
    # Alone, such a file is a summary or a data set. Beside sessions it may be one that went wrong.
    warnings += passed_over if sessions else []
    return sessions


def _slm_trial(paths: Sequence[Path], warnings: list[str]) -> Trial:
    sessions = [_read_session(path, re.split("(?i)_session_df", path.stem)[0], warnings) for path in paths]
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


def _farm_trials(
    folders: dict[Path, bool], mode: Mode | None, warnings: list[str]
) -> list[tuple[Label, Trial]]:
    """`folders` says of each whether the user named it."""
    sessions = {}
    for folder, named in folders.items():
        found = [] if mode == "train" else _series_of(folder)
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
            returns = np.array([result.mean for result in series.results])
            sessions[_training_run(series)] = Session.of(series.name, folder, series.steps, returns)
    _drop_repeats(sessions, warnings)
    return sb3_logs.group_into_trials(sessions)


def _series_of(folder: Path) -> list[Checkpoints]:
    with RunFolder.open(folder) as run:
        job = load_job(run)
        return checkpoint_series(job.evaluated(run).results) if isinstance(job, EpisodeJob) else []


def _training_run(series: Checkpoints) -> sb3_logs.TrainingRun:
    spec = series.results[0].spec
    # A factory's label may be the id of an environment that it has changed.
    env_id = f"{spec.env.id} (made in Python)" if spec.env.factory else spec.env.id
    limit = spec.max_steps if spec.info.time_limit != spec.max_steps else None
    run = sb3_logs.read_training_run(series.folder, [], "eval")
    return dataclasses.replace(
        run,
        folder=series.folder / series.prefix,
        env=Environment(env_id, spec.env.arguments, spec.env.imports, limit),
        settings=run.settings and {**run.settings, "actions": spec.mode},
    )


def _drop_repeats(sessions: dict[sb3_logs.TrainingRun, Session], warnings: list[str]) -> None:
    """Two evaluations of one training run would pass off episode noise as variation between runs."""
    first: dict[tuple[Path, str, str], Session] = {}
    for run, session in list(sessions.items()):
        kept = first.setdefault((run.folder, str(run.env), repr(run.settings)), session)
        if kept is not session:
            warnings.append(f"Left out: {session.source} scores the same training run as {kept.source}.")
            del sessions[run]
