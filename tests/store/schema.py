"""Describes everything that a run folder stores, as text that changes only when the format does.

    python -m tests.store.schema > tests/stored/format-N/schema.txt

A struct is named by the place where it first occurs, so renaming or moving its class changes nothing here.
"""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import inspect

from farm.cluster.events import Canary, HostStatus
from farm.envs.backends import BACKENDS
from farm.games.ppo import _Counters
from farm.inputs.references import resolve_reference
from farm.jobs.evolve.population import Generation, Population
from farm.jobs.job import KINDS
from farm.kernels.network import ObservationNormalizer
from farm.policies.formats import FORMATS
from farm.policies.runtimes import RUNTIMES
from farm.store.columns import _Record
from farm.store.folder import Manifest
from farm.store.results import Activity, Results

STORED_TYPES = {
    "run.json": Manifest,
    "batch": _Record,
    "activity": Activity,
    "canary": Canary,
    "host": HostStatus,
    "generation": Generation,
    "population": Population,
    "learner": _Counters,
    "normalizer": ObservationNormalizer,
}
STORED_NAMES = {"format": FORMATS, "runtime": RUNTIMES, "backend": BACKENDS}


class Schema:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._places: dict[type, str] = {}

    def add(self, place: str, kind: type) -> None:
        self._describe(place, inspect.type_info(kind))

    def _describe(self, place: str, info: inspect.Type) -> str:
        match info:
            case inspect.StructType() | inspect.DataclassType() | inspect.NamedTupleType():
                if info.cls not in self._places:
                    self._add_record(place, info)
                return f"<{self._places[info.cls]}>"
            case inspect.UnionType():
                return " | ".join(sorted(self._describe(place, each) for each in info.types))
            case inspect.CollectionType():
                return f"list[{self._describe(place, info.item_type)}]"
            case inspect.TupleType():
                return f"tuple[{', '.join(self._describe(place, each) for each in info.item_types)}]"
            case inspect.DictType():
                key = self._describe(place, info.key_type)
                return f"dict[{key}, {self._describe(place, info.value_type)}]"
            case inspect.LiteralType():
                return f"one of {sorted(info.values)}"
            case inspect.EnumType():
                return f"one of {sorted(member.value for member in info.cls)}"
            case inspect.CustomType():
                return info.cls.__name__
            case inspect.Metadata():
                return self._describe(place, info.type)
        return type(info).__name__.removesuffix("Type").lower()

    def _add_record(self, place: str, info) -> None:
        if (tag := getattr(info, "tag", None)) is not None:
            place += f"({info.tag_field}={tag})"
        self._places[info.cls] = place
        by_position = isinstance(info, inspect.NamedTupleType) or getattr(info, "array_like", False)
        for position, field in enumerate(info.fields):
            name = f"{place}[{position}]" if by_position else f"{place}.{field.encode_name}"
            self.lines.append(f"{name}: {self._describe(name, field.type)}{_default(field)}")


def _default(field: inspect.Field) -> str:
    """It is what a run that lacks the field means."""
    if field.required:
        return ""
    value = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
    if isinstance(value, msgspec.Struct):
        return " = optional"  # Its own fields have lines of their own.
    return f" = {msgspec.json.encode(value).decode()}"


def _tables() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, closing(Results(Path(folder, "db"), "rwc")) as results:
        for (statement,) in results.database.select("SELECT sql FROM sqlite_master WHERE sql NOT NULL", []):
            yield " ".join(statement.split())


def describe_format() -> list[str]:
    schema = Schema()
    for place, kind in STORED_TYPES.items():
        schema.add(place, kind)
    for name, reference in KINDS.items():
        schema.add(f"job/{name}", resolve_reference(reference))
    names = [f"{what} {name}" for what, registry in STORED_NAMES.items() for name in registry]
    return sorted([*_tables(), *schema.lines, *names])


if __name__ == "__main__":
    print(*describe_format(), sep="\n")
