"""Lists of interchangeable parts, such as policy formats and back ends."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from farm.inputs.references import resolve_reference

Part = TypeVar("Part")


class Registry(Generic[Part]):
    """Names in order of preference, each for a `module:Class` that is imported and made on first use.

    Runs store the names. A part from outside farm goes by its reference, so that a worker or a later
    command finds it without registering it again.
    """

    def __init__(self, references: dict[str, str]) -> None:
        self._references = references
        self._parts: dict[str, Part] = {}

    def register(self, reference: str) -> None:
        """Adds a part from outside farm, which is asked before the others."""
        self._references = {reference: reference} | self._references

    def __iter__(self) -> Iterator[str]:
        return iter(self._references)

    def __getitem__(self, name: str) -> Part:
        if name not in self._parts:
            self._parts[name] = resolve_reference(self._references.get(name, name))()
        return self._parts[name]
