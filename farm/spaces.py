"""Observation and action spaces as plain data, which can be stored and compared without Gymnasium."""

from typing import Any, Literal

import msgspec
import numpy as np

Observations = np.ndarray | dict[str, np.ndarray]
"""One observation for each slot, along the first axis."""


class Space(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal["Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Other"]
    shape: tuple[int, ...] = ()
    dtype: str = ""
    low: tuple[str, ...] = ()
    high: tuple[str, ...] = ()
    """Box bounds, flat, or a single one if all are equal. They are text because JSON has no infinity."""
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    """The number of choices and the first choice, for each part of a Discrete or MultiDiscrete space."""
    parts: dict[str, "Space"] = {}

    @classmethod
    def of(cls, space: Any) -> "Space":
        kinds = {base.__name__ for base in type(space).__mro__}
        if "Dict" in kinds:
            return cls("Dict", parts={key: cls.of(part) for key, part in space.spaces.items()})
        if space.shape is None:
            return cls("Other")
        shape, dtype = tuple(int(size) for size in space.shape), str(space.dtype)
        if "Box" in kinds:
            return cls("Box", shape, dtype, low=_bound_text(space.low), high=_bound_text(space.high))
        if "Discrete" in kinds:
            return cls("Discrete", shape, dtype, sizes=(int(space.n),), starts=(int(space.start),))
        if "MultiDiscrete" in kinds:
            sizes, starts = (tuple(array.ravel().tolist()) for array in (space.nvec, space.start))
            return cls("MultiDiscrete", shape, dtype, sizes=sizes, starts=starts)
        return cls("MultiBinary" if "MultiBinary" in kinds else "Other", shape, dtype)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """A Box's low and high, as float64 arrays of its shape."""
        low, high = (np.resize(np.array(bound, np.float64), self.shape) for bound in (self.low, self.high))
        return low, high

    def __str__(self) -> str:
        if self.kind == "Dict":
            return "Dict(" + ", ".join(f"{key}: {part}" for key, part in self.parts.items()) + ")"
        if self.sizes:
            return f"{self.kind}({', '.join(map(str, self.sizes))})"
        return f"{self.kind}{self.shape}"


def _bound_text(bound: np.ndarray) -> tuple[str, ...]:
    flat = np.asarray(bound, np.float64).ravel()
    return tuple(map(repr, (flat[:1] if (flat == flat[:1]).all() else flat).tolist()))
