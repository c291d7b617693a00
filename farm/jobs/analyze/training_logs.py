"""Folders that a training run logged in: RL Zoo's, plain SB3's, and any with event files."""

import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from farm.errors import BadInput
from farm.inputs.experiments import Address, cleanrl_environment, grouped, run_folder
from farm.inputs.tables import MOST_BYTES
from farm.jobs.analyze import monitors, scalar_logs
from farm.jobs.analyze.trials import (
    Environment,
    MissingScore,
    Mode,
    Reading,
    Samples,
    Session,
    Setting,
    Trial,
    flat_settings,
    grid_step,
)
from farm.policies.names import Label, distinct_names
from farm.policies.zoo.config import env_args, read_mapping, registering_modules, settings_folder
from farm.stats.learning_curves import LEAST_POINTS

EVALUATIONS = "evaluations.npz"
_ARRAYS = {"return": "results", "length": "ep_lengths", "is_success": "successes"}
_SB3_EVENTS = re.compile(r"[A-Za-z][A-Za-z0-9]*_\d+")


@dataclass(frozen=True, eq=False)
class TrainingRun:
    folder: Path
    env: Environment
    settings: dict[str, Setting]
    mode: Mode
    source: Path | None = None
    log: Literal["checkpoints", "episodes", "scalars"] = "checkpoints"

    def label(self, name: str) -> Label:
        above = self.folder.parent.parts
        if not (algorithm := self.settings.get("algo")):
            return Label((*above, name), 1)
        return Label((*above, name) if above[-1] == algorithm else (*above, str(algorithm), name), 2)


Logs = dict[TrainingRun, Samples]
Reader = Callable[[Path, Sequence[Path], Reading], Logs]
"""Takes a folder and its files of one kind."""


def is_log(path: Path) -> bool:
    return _reader(path) is not None


def read_trials(logs: Sequence[Path], reading: Reading) -> list[tuple[Label, Trial]]:
    """Each training run is read from the first kind of log that it has the score in."""
    found: Logs = {}
    for paths in grouped(logs, lambda path: address_of(path.parent)).values():
        found |= _read_run(paths, reading)
    if reading.mode == "eval":
        reading.warnings += [
            f"{run.folder} has no {EVALUATIONS}, so its returns are of training episodes."
            for run in found
            if run.mode == "train"
        ]
    episodes = grouped((run for run in found if run.log == "episodes"), lambda run: str(run.env))
    steps = {env: grid_step([found[run] for run in runs]) for env, runs in episodes.items()}
    sessions = {}
    for run, name in zip(found, distinct_names([run.label(run.folder.name) for run in found]), strict=True):
        samples = found[run]
        curve = (
            samples.on_grid(steps[str(run.env)])
            if run.log == "episodes"
            else (samples.frames, samples.scores)
        )
        sessions[run] = Session.of(name, run.source or run.folder, *curve)
    return group_into_trials(sessions)


def address_of(folder: Path) -> Address:
    """Of the training run that logs here. SB3 makes a folder such as `PPO_1` inside the one it is given."""
    address = Address.of(run_folder(folder).parts)
    if _SB3_EVENTS.fullmatch(folder.name) and not Address.of([folder.name]).number:
        above = Address.of(run_folder(folder.parent).parts)
        return above if above.number or run_folder(folder.parent) != folder.parent else address
    return address


def _reader(path: Path) -> Reader | None:
    if path.name == EVALUATIONS:
        return _evaluations
    if monitors.is_monitor(path):
        return _monitors
    if scalar_logs.is_events(path):
        return _events
    return _progress if scalar_logs.is_progress(path) else None


def _read_run(paths: Sequence[Path], reading: Reading) -> Logs:
    kinds = grouped(paths, _reader)
    found: Logs = {}
    lacking = []
    for reader in (_evaluations, _monitors, _progress, _events):
        if reader is _evaluations and reading.mode == "train" and len(kinds) > 1:
            continue
        for files in grouped(kinds.get(reader, []), lambda path: path.parent).values():
            try:
                found |= reader(files[0].parent, files, reading)
            except MissingScore as error:
                lacking.append(f"Left out: {error}")
        if found:
            break

    if not found:
        reading.warnings += lacking
    return found


def _evaluations(folder: Path, files: Sequence[Path], reading: Reading) -> Logs:
    if reading.mode == "train":
        raise MissingScore(f"{folder} has fewer than {LEAST_POINTS} episodes in monitor files.")
    monitored = sorted(filter(monitors.is_monitor, [*folder.iterdir(), *_above(folder)]))
    run = replace(read_training_run(folder, monitored, "eval"), source=files[0])
    return {run: Samples(*_read_evaluations(files[0], reading.score))}


def _above(folder: Path) -> Iterable[Path]:
    """What lies in the training run's own folder, if this is one such as `eval` inside it."""
    return folder.parent.iterdir() if folder.name.startswith("eval") else ()


def _monitors(folder: Path, files: Sequence[Path], reading: Reading) -> Logs:
    run = replace(read_training_run(folder, files, "train"), log="episodes")
    envs = run.settings.get("n_envs")
    found = {}
    for name, paths in monitors.by_training_run(files, reading).items():
        episodes = monitors.read_episodes(paths, envs if isinstance(envs, int) else 1, reading)
        if len(episodes.frames) >= LEAST_POINTS:
            found[replace(run, folder=folder / name)] = episodes
        else:
            reading.warnings.append(
                f"Left out: {folder / name} has fewer than {LEAST_POINTS} episodes in monitor files."
            )
    return found


def _progress(folder: Path, files: Sequence[Path], reading: Reading) -> Logs:
    found: Logs = {}
    for path in files:
        name = path.stem if len(files) > 1 else ""
        found |= _scalar(folder, name, scalar_logs.read_progress(path, reading))
    return found


def _events(folder: Path, files: Sequence[Path], reading: Reading) -> Logs:
    return _scalar(folder, "", scalar_logs.read_events(files, reading))


def _scalar(folder: Path, name: str, scalar: scalar_logs.Scalar) -> Logs:
    run = read_training_run(folder, [], scalar.mode)
    env = run.env if run.env.id else Environment(cleanrl_environment(folder))
    run = replace(run, folder=folder / name, env=env, source=scalar.source, log="scalars")
    return {run: Samples(scalar.steps, scalar.values)}


def read_training_run(folder: Path, monitored: Sequence[Path], mode: Mode) -> TrainingRun:
    logged_env = monitors.monitored_env(monitored[0]) if monitored else ""
    if not (found := settings_folder(folder)):
        return TrainingRun(folder, Environment(logged_env), {}, mode)
    config, args = (
        read_mapping(p) if p.is_file() else {} for p in (found / "config.yml", found / "args.yml")
    )
    env_id, packages = str(args.get("env") or logged_env), args.get("gym_packages")
    imports = registering_modules(env_id, list(map(str, packages)) if isinstance(packages, list) else [])
    # The Zoo saves config.yml before it applies --n-timesteps.
    if config and isinstance(steps := args.get("n_timesteps"), int) and steps > 0:
        config["n_timesteps"] = steps
    config.pop("seed", None)
    settings = flat_settings({"algo": args.get("algo"), **config}) if config else {}
    return TrainingRun(folder, Environment(env_id, env_args(found, config, args), imports), settings, mode)


def _read_evaluations(path: Path, score: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise ValueError(f"it is over the limit of {MOST_BYTES >> 20} MB")
        with np.load(path, allow_pickle=False) as arrays:
            name = _ARRAYS.get(score, score)
            if score != "return" and name not in arrays:
                raise MissingScore(f"{path} does not hold {score}.")
            frames, results = arrays["timesteps"].astype(float), arrays[name].astype(float)
        if (
            frames.ndim != 1
            or results.shape[:1] != frames.shape
            or not (np.diff(frames, prepend=0) >= 0).all()
        ):
            raise ValueError("it does not hold results for each of a rising series of timesteps")
        return frames, results.mean(axis=tuple(range(1, results.ndim)))
    except MissingScore:
        raise
    except (
        OSError,
        ValueError,
        TypeError,
        KeyError,
        EOFError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise BadInput(
            f"Cannot read {path}: {error}. If training is writing it, try again. "
            "Otherwise restore it, or read the monitor files with --mode train."
        ) from error


def group_into_trials(sessions: dict[TrainingRun, Session]) -> list[tuple[Label, Trial]]:
    """Runs with known and equal settings make a trial. Its name drops the run number, if it stays unique."""
    groups = defaultdict(list)
    for run in sessions:
        settings = repr(sorted(run.settings.items())) if run.settings else run
        groups[str(run.env), run.mode, settings].append(run)
    stems = [
        runs[0].label(re.sub(r"_\d+(_[-\da-f]{36})?$", "", runs[0].folder.name)) for runs in groups.values()
    ]
    uses = Counter(stems)
    return [
        (
            stem if len(runs) > 1 and uses[stem] == 1 else runs[0].label(runs[0].folder.name),
            Trial(
                "",
                [sessions[run] for run in runs],
                runs[0].env,
                runs[0].settings,
                runs[0].mode,
                runs[0].log == "scalars",
            ),
        )
        for stem, runs in zip(stems, groups.values(), strict=True)
    ]
