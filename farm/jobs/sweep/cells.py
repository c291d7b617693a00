"""The sets of conditions that a sweep plays: a grid, a file of scenarios, or the places of a search."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from farm.envs.conditions import (
    DELAYS,
    Draw,
    known_name,
    literal,
    named_values,
    read_conditions,
    read_value,
)
from farm.errors import BadInput
from farm.files import expand_home
from farm.inputs.tables import read_records
from farm.inputs.yaml_files import read_yaml
from farm.work import Column

MOST_CELLS = 10_000
"""For all policies together."""

_NUMBER = r"\s*([-+]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?)\s*"
_RANGE = re.compile(rf"{_NUMBER}:{_NUMBER}(?::{_NUMBER})?")
_LABELS = ("name", "scenario", "label", "id")
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")
_SCANNED = 9
_MOST_SCANNED = 65
_PLACES_BETWEEN = 256
_FEWEST_WHOLE = 4


class Cells(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """Either `axes` or `scenarios` is given. Cells are numbered from 1: 0 is the unchanged environment."""

    axes: dict[str, list[Any]] = {}
    """Every combination of these is a cell, with the last name changing fastest."""
    scenarios: list[dict[str, Any]] = []
    labels: list[str] = []
    """For each scenario. It may be empty."""
    scanned: list[int] = []
    """The cells that a search for a breaking point begins with. It plays few of the others."""

    @cached_property
    def conditions(self) -> list[dict[str, Any]]:
        """By cell number."""
        grid = (
            dict(zip(self.axes, values, strict=True)) for values in itertools.product(*self.axes.values())
        )
        return [{}, *(self.scenarios or grid)]

    @cached_property
    def names(self) -> list[str]:
        """The conditions that vary."""
        return list(self.axes or dict.fromkeys(name for each in self.scenarios for name in each))

    @property
    def header(self) -> list[str]:
        """The export's columns for the cell and its conditions."""
        return ["cell", *["scenario"] * bool(self.labels), *self.names]

    def columns(self, cell: int, seeds: np.ndarray) -> list[Column]:
        """For episodes of one cell. A drawn value is that of its episode, and an unchanged one is empty."""
        size = len(seeds)
        columns: list[Column] = [np.full(size, cell)]
        if self.labels:
            columns.append([self.label(cell)] * size)
        for name in self.names:
            value = self.conditions[cell].get(name, math.nan)
            if draw := Draw.of(name, value):
                columns.append(draw.at_each(seeds))
            elif type(value) is float or (type(value) is int and abs(value) < 2**63):
                columns.append(np.full(size, value))
            else:
                columns.append([str(value)] * size)
        return columns

    def label(self, cell: int) -> str:
        """The name that a scenario was given, if any."""
        return self.labels[cell - 1] if self.labels and cell else ""


def read_grid(given: Mapping[str, Any] | Iterable[str] | str) -> Cells:
    """From `--vary`."""
    axes = {}
    for name, values in named_values(given, "--vary").items():
        axes[name] = _read_values(name, values)
        check_count(math.prod(map(len, axes.values())))
    return Cells(axes=axes)


def check_count(cells: int) -> None:
    """Refuses a sweep past the limit."""
    if cells > MOST_CELLS:
        raise BadInput(
            f"This sweep would have {cells:,} cells or more, and the limit is {MOST_CELLS:,} for all "
            "policies together. Use fewer values, or draw them for each episode with uniform(LOW,HIGH)."
        )


def _read_values(name: str, given: Any, count: int | None = None) -> list[Any]:
    if isinstance(given, range):
        check_count(len(given))
    if isinstance(given, np.ndarray | range | tuple):
        given = list(given)
    if isinstance(given, str) and (match := _RANGE.fullmatch(given.replace("\u2212", "-"))):
        given = _spread(name, match[1], match[2], match[3] or count)
    elif isinstance(given, str):
        given = _split(name, given)
    listed = given if isinstance(given, list) else [given]
    check_count(len(listed))
    values = [read_value(name, literal(each)) for each in listed]
    if not values:
        raise BadInput(f"--vary {name} has no values. Give some, such as {name}=0.5,1,2.")
    seen = set()
    for value in values:
        if (key := repr(float(value) if type(value) is int else value)) in seen:
            raise BadInput(f"--vary {name} has the value {value} twice. Give each once, with decimal points.")
        seen.add(key)
    return values


def _spread(name: str, first: str, last: str, count: str | int | None) -> list[float]:
    """In exact arithmetic, so that the fourth of 0:1:11 is the 0.3 that `--set` would be given."""
    low, high = Fraction(first), Fraction(last)
    steps = Fraction(count or 0) - 1
    if steps < 1 or steps.denominator != 1 or low == high:
        raise BadInput(
            f"--vary {name}: a range is LOW:HIGH:COUNT, with different ends and a whole COUNT of 2 or more, "
            "such as 0:2:9."
        )
    check_count(int(steps) + 1)
    values = [low + (high - low) * step / steps for step in range(int(steps) + 1)]
    is_whole = _is_written_whole(first + last) and all(value.denominator == 1 for value in values)
    if name in DELAYS and isinstance(count, int):
        return sorted(set(map(round, values)))
    return list(map(int if is_whole else float, values))


def _is_written_whole(text: str) -> bool:
    return not re.search(r"[.eE]", text)


def _split(name: str, text: str) -> list[Any]:
    """At the commas that are outside brackets."""
    items, depth = [""], 0
    for character in text.strip().rstrip(","):
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    if depth or not all(item.strip() for item in items):
        raise BadInput(f"--vary {name}={text[:80]} has an empty value or an open bracket. Correct it.")
    if len(items) == 1 and isinstance(whole := literal(items[0]), list):
        return whole
    if any(_RANGE.match(item) for item in items):
        raise BadInput(f"--vary {name}={text[:80]} is neither a list nor one range, such as 0:2:9.")
    return items


def read_range(given: Mapping[str, Any] | Iterable[str] | str) -> Cells:
    """From `--vary`, for a search: only the values that it scans first. See `subdivided`."""
    named = named_values(given, "--vary")
    if len(named) != 1:
        raise BadInput(
            "--breaking-point searches one range, so give --vary once, such as --vary obs-noise=0:1. "
            "Fix other conditions with --set."
        )
    ((name, text),) = named.items()
    values = _read_values(name, text, _SCANNED)
    if not 2 <= len(values) <= _MOST_SCANNED or any(type(value) not in (int, float) for value in values):
        drawn = "drawn values" if Draw.of(name, values[0]) else f"{text!s:.80}"
        raise BadInput(
            f"--breaking-point needs a range such as {name}=0:2, or from 2 to {_MOST_SCANNED} numbers to "
            f"begin with, not {drawn}."
        )
    values.sort()
    if isinstance(text, str) and _is_written_whole(text):
        values[0], values[-1] = int(values[0]), int(values[-1])
    return Cells(axes={name: values})


def subdivided(cells: Cells, is_usually_whole: bool) -> Cells:
    """With all the values that a search may try, between those that it scans."""
    ((name, scanned),) = cells.axes.items()
    low, high = scanned[0], scanned[-1]
    has_whole_ends = isinstance(low, int) and isinstance(high, int)
    is_whole = name in DELAYS or (is_usually_whole and has_whole_ends and high - low >= _FEWEST_WHOLE)
    convert = round if is_whole else float
    values = {convert(high)}
    for start, stop in itertools.pairwise(Fraction(str(value)) for value in scanned):
        values.update(convert(start + (stop - start) * n / _PLACES_BETWEEN) for n in range(_PLACES_BETWEEN))
    ordered = sorted(values)
    return Cells(axes={name: ordered}, scanned=sorted({1 + ordered.index(convert(each)) for each in scanned}))


def read_scenarios(source: str | Path | Iterable[Mapping[str, Any]] | Mapping[str, Any]) -> Cells:
    """From a CSV or YAML file, or from what such a file holds."""
    if isinstance(source, str):
        source = expand_home(source)
    entries = _entries(source)
    if not entries:
        raise BadInput(f"{_title(source)} holds no scenario. Give one for each row or entry.")
    check_count(len(entries))
    scenarios, labels = [], []
    for place, entry in entries.items():
        if not isinstance(entry, Mapping):
            raise BadInput(f"{place} must give conditions and values, such as `obs-noise: 0.1`.")
        words = {key: str(key).strip().lower() for key in entry}
        labels.append(next((str(entry[key]) for key in entry if words[key] in _LABELS), ""))
        given = {key: value for key, value in entry.items() if words[key] not in _LABELS + _REMARKS}
        try:
            scenarios.append(read_conditions(given, "A scenario"))
        except BadInput as error:
            raise BadInput(f"{place}: {error}") from error
    if not any(scenarios):
        raise BadInput(f"No scenario of {_title(source)} changes anything. Give their conditions values.")
    return Cells(scenarios=scenarios, labels=labels if any(labels) else [])


def _entries(source: Any) -> dict[str, Any]:
    """Each scenario, under the words that say where it is."""
    if isinstance(source, Path) and source.suffix.lower() not in (".yaml", ".yml", ".json"):
        records = read_records(source, known_name)
        if records is None:
            raise BadInput(
                f"{source} has no header that names a condition. Name one for each column, such as attr.g "
                "or obs-noise. A YAML file must end in .yaml."
            )
        _refuse_stray_text(source, records)
        return {f"{source}, line {line}": record for line, record in records.items()}
    held = read_yaml(source) if isinstance(source, Path) else source
    if isinstance(held, Mapping) and list(held) == ["scenarios"]:
        held = held["scenarios"]
    if isinstance(held, Mapping):
        held = [_labelled(label, entry) for label, entry in held.items()]
    elif isinstance(held, str) or not isinstance(held, Iterable):
        held = []
    return {f"{_title(source)}, scenario {number}": entry for number, entry in enumerate(held, 1)}


def _refuse_stray_text(path: Path, records: dict[int, dict[str, Any]]) -> None:
    """Among numbers, a word such as `#DIV/0!` is a mistake that the environment might take."""
    numeric = {key for row in records.values() for key, cell in row.items() if not isinstance(cell, str)}
    for line, row in records.items():
        for key in sorted(filter(known_name, numeric & row.keys())):
            if isinstance(literal(row[key]), str) and not Draw.of(key, row[key]):
                raise BadInput(
                    f"{path}, line {line}: {key} must be a number, as in other rows, not {row[key]!r:.40}. "
                    "To mix numbers and words, use YAML."
                )


def _labelled(label: Any, entry: Any) -> Any:
    return {"name": label, **(entry or {})} if isinstance(entry, Mapping | None) else entry


def _title(source: Any) -> str:
    return str(source) if isinstance(source, Path) else "The list of scenarios"
