"""Recorded episodes as files: CSV, `.npz` or a Minari dataset. Each is written an episode at a time."""

import contextlib
import itertools
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from farm.errors import BadInput, import_extra
from farm.files import replacing
from farm.jobs.job import Export
from farm.jobs.record.trace import ACTIONS, OBSERVATIONS, REWARDS, Trace
from farm.work import Column

MOST_CSV_VALUES = 4096
"""In one observation."""
_MINARI_NAME = re.compile(r"[-\w]+-v\d+")
_MINARI_GROUP_BYTES = 2**24
_MINARI_GROUP_EPISODES = 256


@dataclass(frozen=True)
class Recorded:
    """One episode."""

    policy: str
    cell: str
    """Empty unless it is a sweep's."""
    episode: int
    seed: int
    terminated: bool
    trace: Trace

    def endings(self) -> tuple[np.ndarray, np.ndarray]:
        """For each step, whether it terminated the episode, and whether it truncated it."""
        is_last = np.arange(len(self.trace.rewards)) == len(self.trace.rewards) - 1
        return is_last & self.terminated, is_last & (not self.terminated)


def format_of(path: Path) -> str:
    """`csv`, `npz` or `minari`."""
    if path.suffix.lower() in (".csv", ".npz"):
        return path.suffix.lower()[1:]
    if _MINARI_NAME.fullmatch(path.name):
        return "minari"
    raise BadInput(
        f"--to must end in .npz or .csv, or be a Minari dataset's folder such as datasets/walks-v0, "
        f"not {path.name!r}."
    )


def as_table(episodes: Iterable[Recorded]) -> Export:
    """A row for each step, with the observation before it and the one after it."""
    tables = map(_step_columns, episodes)
    first = next(tables, None)
    if first is None:
        return Export(["policy", "episode", "seed", "step"], iter(()))
    return Export(list(first), (list(table.values()) for table in itertools.chain([first], tables)))


def _step_columns(each: Recorded) -> dict[str, Column]:
    trace = each.trace
    steps = len(trace.rewards)
    terminations, truncations = each.endings()
    columns: dict[str, Column] = {
        "policy": [each.policy] * steps,
        **({"cell": [each.cell] * steps} if each.cell else {}),
        "episode": np.full(steps, each.episode),
        "seed": np.full(steps, each.seed),
        "step": np.arange(steps),
        "reward": trace.rewards,
        "terminated": terminations.astype(int),
        "truncated": truncations.astype(int),
    }
    for kind, title, parts, rows in (
        (ACTIONS, "action", trace.actions, slice(None)),
        (OBSERVATIONS, "observation", trace.observations, slice(-1)),
        (OBSERVATIONS, "next_observation", trace.observations, slice(1, None)),
    ):
        for name, array in parts.items():
            columns |= _flat(title + name.removeprefix(kind).replace("/", "."), array[rows])
    return columns


def _flat(name: str, array: np.ndarray) -> dict[str, Column]:
    if array.ndim == 1:
        return {name: array.tolist() if array.dtype.kind == "U" else array}
    return {f"{name}_{index}": column for index, column in enumerate(array.reshape(len(array), -1).T)}


def save_npz(episodes: Iterable[Recorded], path: Path) -> None:
    """Arrays with an entry for each step of all episodes, and `episode_*` with one for each episode."""
    with replacing(path) as partial, contextlib.ExitStack() as stack:
        spools: dict[str, _Spool] = {}
        for each in episodes:
            for name, array in _npz_arrays(each).items():
                if name not in spools:
                    spools[name] = _Spool(stack.enter_context(tempfile.TemporaryFile(dir=partial.parent)))
                spools[name].add(array)
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, spool in spools.items():
                # With no date of its own, so that the same episodes give the same file.
                member = zipfile.ZipInfo(f"{name}.npy")
                member.compress_type = zipfile.ZIP_DEFLATED
                with archive.open(member, "w", force_zip64=True) as file:
                    spool.copy_to(file)


def _npz_arrays(each: Recorded) -> dict[str, np.ndarray]:
    trace = each.trace
    terminations, truncations = each.endings()
    return {
        **{name: array[:-1] for name, array in trace.observations.items()},
        **trace.actions,
        REWARDS: trace.rewards,
        **{f"next_{name}": array[1:] for name, array in trace.observations.items()},
        "terminations": terminations,
        "truncations": truncations,
        "episode_policies": np.array([each.policy]),
        **({"episode_cells": np.array([each.cell])} if each.cell else {}),
        "episode_numbers": np.array([each.episode]),
        "episode_seeds": np.array([each.seed]),
        "episode_lengths": np.array([len(trace.rewards)]),
    }


class _Spool:
    """The parts of one array, on disk until its length and its widest type are known."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._parts = self._length = 0

    def add(self, array: np.ndarray) -> None:
        self._dtype: np.dtype = np.promote_types(self._dtype, array.dtype) if self._parts else array.dtype
        self._shape = array.shape[1:]
        self._parts += 1
        self._length += len(array)
        np.lib.format.write_array(self._file, array)

    def copy_to(self, file: IO[bytes]) -> None:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self._length, *self._shape)}
        np.lib.format.write_array_header_1_0(file, header)
        self._file.seek(0)
        for _ in range(self._parts):
            file.write(np.lib.format.read_array(self._file).astype(self._dtype).tobytes())


def require_minari() -> None:
    """Refuses before any work if the extra is missing."""
    for module in ("minari", "h5py", "PIL"):
        import_extra(module, "minari")


def save_minari(
    episodes: Iterable[Recorded], path: Path, spaces: tuple[Any, Any], env_spec: Any, about: Mapping[str, str]
) -> None:
    """The folder appears whole at the end, or not at all. Images are kept exactly, not as JPEG."""
    import minari
    from minari.dataset.minari_storage import MinariStorage

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    try:
        (partial / path.name).mkdir()
        storage = MinariStorage.new(partial / path.name / "data", *spaces, env_spec, jpeg_encoding=False)
        storage.update_metadata(
            {"dataset_id": minari_id(path), "minari_version": minari.__version__, **about}
        )
        for group in _groups(episodes):
            first = storage.total_episodes
            storage.update_episodes([_buffer(each, spaces) for each in group])
            notes = [{"policy": each.policy, "cell": each.cell, "episode": each.episode} for each in group]
            storage.update_episode_metadata(notes, range(first, first + len(group)))
        (partial / path.name).rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def minari_id(path: Path) -> str:
    """Within Minari's own store, folders above the dataset are its namespace."""
    store = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets").absolute()
    return path.relative_to(store).as_posix() if path.is_relative_to(store) else path.name


def _groups(episodes: Iterable[Recorded]) -> Iterator[list[Recorded]]:
    """Minari opens its file and rewrites its metadata for each call."""
    group: list[Recorded] = []
    size = 0
    for each in episodes:
        group.append(each)
        size += sum(array.nbytes for array in each.trace.observations.values())
        if size > _MINARI_GROUP_BYTES or len(group) == _MINARI_GROUP_EPISODES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _buffer(each: Recorded, spaces: tuple[Any, Any]) -> Any:
    from minari.data_collector import EpisodeBuffer

    terminations, truncations = each.endings()
    return EpisodeBuffer(
        seed=each.seed,
        observations=_nested(OBSERVATIONS, each.trace.observations, spaces[0]),
        actions=_nested(ACTIONS, each.trace.actions, spaces[1]),
        rewards=each.trace.rewards,
        terminations=terminations,
        truncations=truncations,
        infos={},
    )


def _nested(name: str, parts: Mapping[str, np.ndarray], space: Any) -> Any:
    if name in parts:
        return parts[name].tolist() if parts[name].dtype.kind == "U" else parts[name]
    if isinstance(space.spaces, Mapping):
        return {key: _nested(f"{name}/{key}", parts, inner) for key, inner in space.spaces.items()}
    return tuple(_nested(f"{name}/{index}", parts, inner) for index, inner in enumerate(space.spaces))
