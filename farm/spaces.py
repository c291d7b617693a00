"""Observation and action spaces as plain data, which can be stored and compared without Gymnasium."""

import math
from collections.abc import Callable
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

    @property
    def width(self) -> int:
        """How many numbers a network takes or gives for one value. Discrete parts are one-hot."""
        if self.kind == "Dict":
            return sum(part.width for part in self.parts.values())
        return sum(self.sizes) or math.prod(self.shape)

    @property
    def mask_width(self) -> int:
        """How many entries an action mask has. Each bit of a MultiBinary action has two."""
        return 2 * self.width if self.kind == "MultiBinary" else self.width

    @property
    def is_keyed(self) -> bool:
        """Whether a batch is a dict of arrays. Values of nested spaces travel as objects."""
        return self.kind == "Dict" and all(part.dtype for part in self.parts.values())

    @property
    def is_image(self) -> bool:
        """As SB3 decides it."""
        spans_bytes = (self.low, self.high) == (("0.0",), ("255.0",))
        return self.kind == "Box" and len(self.shape) == 3 and self.dtype == "uint8" and spans_bytes

    @property
    def has_channels_first(self) -> bool:
        return self.is_image and int(np.argmin(self.shape)) == 0

    def stacked(self, frames: int) -> "Space":
        """With this many frames side by side, along the axis that SB3's VecFrameStack takes."""
        shape = list(self.shape)
        if shape:
            shape[0 if self.has_channels_first else -1] *= frames
        parts = {key: part.stacked(frames) for key, part in self.parts.items()}
        return msgspec.structs.replace(self, shape=tuple(shape), parts=parts)

    def is_transpose_of(self, image: "Space") -> bool:
        """Whether this is the other with its channels moved to the front."""
        shape = image.shape
        return len(shape) == 3 and shape != self.shape == (shape[2], *shape[:2])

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


def flattener(space: Space) -> Callable[[Any], np.ndarray]:
    """What turns a batch of observations into a network's inputs, `space.width` for each, as SB3 does."""
    if space.kind == "Dict":
        return _joiner(space)
    if space.sizes:
        return _one_hot_encoder(space)
    return np.asarray


def _joiner(space: Space) -> Callable[[Any], np.ndarray]:
    parts = [(key, flattener(part), part.width) for key, part in space.parts.items() if part.width]

    def join(observations: dict[str, np.ndarray]) -> np.ndarray:
        flat = [flatten(observations[key]).reshape(-1, width) for key, flatten, width in parts]
        return np.concatenate(flat, axis=1, dtype=np.float32)

    return join


def _one_hot_encoder(space: Space) -> Callable[[Any], np.ndarray]:
    part_of_column = np.repeat(np.arange(len(space.sizes)), space.sizes)
    ranges = zip(space.starts, space.sizes, strict=True)
    value_of_column = np.concatenate([np.arange(start, start + size) for start, size in ranges])

    def encode(observations: np.ndarray) -> np.ndarray:
        values = observations.reshape(-1, len(space.sizes))
        is_hot = values[:, part_of_column] == value_of_column
        encoded = is_hot.astype(np.float32)
        if np.count_nonzero(is_hot) != values.size:
            # A value outside the space fails its own episode. All zeros would give a plausible action.
            encoded[is_hot.sum(axis=1) != len(space.sizes)] = np.nan
        return encoded

    return encode
