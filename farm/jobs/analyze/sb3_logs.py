"""What RL Zoo or plain SB3 logs as it trains: evaluations.npz, and monitor files of training episodes."""

import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from farm.errors import BadInput
from farm.inputs.tables import MOST_BYTES, read_numbers
from farm.jobs.analyze.trials import Environment, Mode, Session, Setting, Trial, flat_settings
from farm.policies.names import Label, distinct_names
from farm.policies.zoo.config import env_args, read_mapping, registering_modules, settings_folder
from farm.report.document import round_step
from farm.stats.learning_curves import LEAST_POINTS

EVALUATIONS = "evaluations.npz"
_MOST_POINTS = 100
_LEAST_POINTS = 10
_ENV_ID = re.compile(r'"env_id"+: *"+([^"]+)"')
_NOT_TRAINING = re.compile(r"(?<![a-z])(eval|evaluation|test)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class TrainingRun:
    folder: Path
    env: Environment
    settings: dict[str, Setting]
    mode: Mode

    def label(self, name: str) -> Label:
        above = self.folder.parent.parts
        if not (algorithm := self.settings.get("algo")):
            return Label((*above, name), 1)
        return Label((*above, name) if above[-1] == algorithm else (*above, str(algorithm), name), 2)


@dataclass(frozen=True, eq=False)
class Episodes:
    ends: np.ndarray
    """How many frames training had taken when each episode ended, in order."""
    returns: np.ndarray


def is_log(path: Path) -> bool:
    return path.name == EVALUATIONS or is_monitor(path)


def read_trials(logs: Sequence[Path], mode: Mode | None, warnings: list[str]) -> list[tuple[Label, Trial]]:
    folders = defaultdict(list)
    for path in logs:
        folders[path.parent].append(path)
    runs: list[TrainingRun] = []
    episodes: dict[TrainingRun, Episodes] = {}
    for folder, paths in folders.items():
        monitored = [path for path in paths if is_monitor(path)]
        evaluated = len(monitored) < len(paths) and mode != "train"
        run = read_training_run(folder, monitored, "eval" if evaluated else "train")
        if not evaluated:
            envs = run.settings.get("n_envs")
            trained = of_training(monitored, warnings)
            found = read_episodes(trained, envs if isinstance(envs, int) else 1, warnings)
            if len(found.ends) < LEAST_POINTS:
                warnings.append(
                    f"Left out: {folder} has fewer than {LEAST_POINTS} episodes in monitor files."
                )
                continue
            if mode == "eval":
                warnings.append(f"{folder} has no {EVALUATIONS}, so its returns are of training episodes.")
            episodes[run] = found
        runs.append(run)
    names = distinct_names([run.label(run.folder.name) for run in runs])
    return group_into_trials(
        {run: _session(run, name, episodes) for run, name in zip(runs, names, strict=True)}
    )


def read_training_run(folder: Path, monitored: Sequence[Path], mode: Mode) -> TrainingRun:
    logged_env = monitored_env(monitored[0]) if monitored else ""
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


def _session(run: TrainingRun, name: str, episodes: dict[TrainingRun, Episodes]) -> Session:
    if run.mode == "eval":
        return Session.of(name, run.folder / EVALUATIONS, *_read_evaluations(run.folder / EVALUATIONS))
    step = grid_step([found for other, found in episodes.items() if other.env == run.env])
    return Session.of(name, run.folder, *on_grid(episodes[run], step))


def _read_evaluations(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise ValueError(f"it is over the limit of {MOST_BYTES >> 20} MB")
        with np.load(path, allow_pickle=False) as arrays:
            frames, results = arrays["timesteps"].astype(float), arrays["results"].astype(float)
        if (
            frames.ndim != 1
            or results.shape[:1] != frames.shape
            or not (np.diff(frames, prepend=0) >= 0).all()
        ):
            raise ValueError("it does not hold results for each of a rising series of timesteps")
        return frames, results.mean(axis=tuple(range(1, results.ndim)))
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
        groups[str(run.env), run.mode, repr(sorted(run.settings.items())) if run.settings else run].append(
            run
        )
    stems = [
        runs[0].label(re.sub(r"_\d+(_[-\da-f]{36})?$", "", runs[0].folder.name)) for runs in groups.values()
    ]
    uses = Counter(stems)
    return [
        (
            stem if len(runs) > 1 and uses[stem] == 1 else runs[0].label(runs[0].folder.name),
            Trial("", [sessions[run] for run in runs], runs[0].env, runs[0].settings, runs[0].mode),
        )
        for stem, runs in zip(stems, groups.values(), strict=True)
    ]


def is_monitor(path: Path) -> bool:
    return path.name.lower().endswith("monitor.csv")


def of_training(paths: Sequence[Path], warnings: list[str]) -> list[Path]:
    """An evaluation environment may have its own monitor file, whose steps are no frames of training."""
    others = [path for path in paths if _NOT_TRAINING.search(path.name)]
    warnings += [f"Left out: by its name, {path} does not list training episodes." for path in others]
    return [path for path in paths if path not in others]


def monitored_env(path: Path) -> str:
    with path.open(errors="replace") as file:
        # Without its zero bytes, UTF-16 reads as ASCII.
        found = _ENV_ID.search(file.read(4096).replace("\0", ""))
    return found[1] if found and found[1] != "None" else ""


def read_episodes(paths: Sequence[Path], environments: int, warnings: list[str]) -> Episodes:
    """Training steps its environments together, so one file's step stands for a frame in each of them."""
    ends, returns = [np.empty(0)], [np.empty(0)]
    for path in paths:
        if path.stat().st_size == 0:
            continue
        table = read_numbers(path, ["r", "l"])
        warnings += table.cautions
        if len(wrong := table.lines[~(table.columns["l"] > 0)]):
            raise BadInput(f"{path}, line {wrong[0]}: the episode has no length. Mend or remove that line.")
        ends.append(np.cumsum(table.columns["l"]) * max(environments, len(paths)))
        returns.append(table.columns["r"])
    order = np.argsort(np.concatenate(ends), kind="stable")
    return Episodes(np.concatenate(ends)[order], np.concatenate(returns)[order])


def grid_step(sessions: Sequence[Episodes]) -> float:
    """One for all the sessions that are ranked together, since the metrics depend on it."""
    typical = float(np.median([episodes.ends[-1] for episodes in sessions]))
    longest_wait = max(np.diff(episodes.ends, prepend=0).max() for episodes in sessions)
    return round_step(max(1, 0.95 * typical / _MOST_POINTS, min(longest_wait, typical / _LEAST_POINTS)))


def on_grid(episodes: Episodes, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Frames, and the mean return of the episodes that ended in the step up to each."""
    points = max(1, round(episodes.ends[-1] / step))
    scored = ~np.isnan(episodes.returns)
    places = np.minimum(np.ceil(episodes.ends[scored] / step).astype(int), points) - 1
    sums, counts = (np.bincount(places, weights, points) for weights in (episodes.returns[scored], None))
    return step * np.arange(1, points + 1), sums / np.where(counts, counts, np.nan)
