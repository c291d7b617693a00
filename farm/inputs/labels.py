"""`--label NAME=PATH`: names for policies and methods."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from farm.errors import BadInput
from farm.files import expand_home

Labels = Sequence[tuple[str, str]]
"""Pairs of a name and a path. One name may be given to several paths."""


def read_labels(given: Iterable[Any]) -> list[tuple[str, str]]:
    """Each is `NAME=PATH`, a pair, or a mapping from names to a path or a list of them."""
    labels: list[tuple[Any, Any]] = []
    for each in given:
        if isinstance(each, Mapping):
            for name, paths in each.items():
                labels += [(name, path) for path in (paths if isinstance(paths, list | tuple) else [paths])]
        elif isinstance(each, list | tuple) and len(each) == 2:
            labels.append((each[0], each[1]))
        else:
            labels.append(_split(str(each)))
    names: dict[Path, str] = {}
    for name, path in labels:
        if not (str(name).strip() and isinstance(path, str | os.PathLike) and os.fspath(path).strip()):
            raise BadInput(f"--label must be NAME=PATH, such as PPO=logs/ppo, not {f'{name}={path}'!r}.")
        if names.setdefault(_resolved(path), str(name)) != str(name):
            raise BadInput(f"--label calls {path} both {names[_resolved(path)]} and {name}. Keep one.")
    return [(str(name).strip(), os.fspath(path)) for name, path in labels]


def labels_of(paths: Iterable[Path | str], labels: Labels) -> list[str | None]:
    """The label of each path, or else of the nearest folder that holds it. `x` also labels `x.zip`."""
    if not labels:
        return [None for _ in paths]
    names = {_resolved(path): name for name, path in labels}
    found = []
    for path in map(_resolved, paths):
        places = (path, path.parent / path.stem, *path.parents)
        found.append(next((names[place] for place in places if place in names), None))
    return found


def require_used(labels: Labels, paths: Sequence[Path | str], noun: str) -> None:
    for name, path in labels:
        if not any(labels_of(paths, [(name, path)])):
            raise BadInput(f"--label {name}={path}: there is no {noun} there. Check the path.")


def _split(text: str) -> tuple[str, str]:
    """Both a name and a path may hold `=`, as in `lr=0.1`, so it splits where the rest exists."""
    splits = [(text[:place], text[place + 1 :]) for place, mark in enumerate(text) if mark == "="]
    existing = [pair for pair in splits if os.path.exists(expand_home(pair[1]))]  # noqa: PTH110
    return next(iter(existing or splits), (text, ""))


def _resolved(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(expand_home(os.fspath(path))))
