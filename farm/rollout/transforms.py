"""What the policy sees of each slot: normalised, then stacked, then transposed, in the Zoo's order."""

from collections.abc import Mapping

import numpy as np

from farm.kernels.network import Scaling
from farm.spaces import Observations, Space


def is_image(space: Space) -> bool:
    """As SB3 decides it."""
    bytes_range = (space.low, space.high) == (("0.0",), ("255.0",))
    return space.kind == "Box" and len(space.shape) == 3 and space.dtype == "uint8" and bytes_range


def has_channels_first(space: Space) -> bool:
    return is_image(space) and int(np.argmin(space.shape)) == 0


def stacked_shape(space: Space, frames: int) -> tuple[int, ...]:
    shape = list(space.shape)
    if shape:
        shape[0 if has_channels_first(space) else -1] *= frames
    return tuple(shape)


def needs_transpose(space: Space, frames: int, wanted: Space | None) -> bool:
    shape = stacked_shape(space, frames)
    return wanted is not None and len(shape) == 3 and shape != wanted.shape == (shape[2], *shape[:2])


class _Part:
    def __init__(
        self, space: Space, slots: int, scaling: Scaling | None, frames: int, transpose: bool
    ) -> None:
        dtype = np.float32 if scaling else space.dtype or object
        self._held = np.zeros((slots, *stacked_shape(space, frames)), dtype)
        self._scaling, self._stacked, self._transpose = scaling, frames > 1, transpose
        first = has_channels_first(space)
        # With the stacking axis moved last, one piece of code shifts either kind of stack.
        self._stack = np.moveaxis(self._held, 1, -1) if first else self._held
        self._newest = (lambda new: np.moveaxis(new, 1, -1)) if first else (lambda new: new)

    def write(self, slots: np.ndarray, values: np.ndarray, fresh: np.ndarray | None) -> None:
        if self._scaling:
            values = self._scaling(values)
        if not self._stacked:
            self._held[slots] = values
            return
        if fresh is not None:
            self._held[fresh] = 0
        values = self._newest(values)
        depth = values.shape[-1]
        if depth == 1 and self._stack.flags.c_contiguous:
            self._shift_by_one(slots)
        else:
            self._stack[slots, ..., :-depth] = self._stack[slots, ..., depth:]
        self._stack[slots, ..., -depth:] = values

    def read(self, slots: np.ndarray) -> np.ndarray:
        values = self._held.take(slots, axis=0)
        return values.transpose(0, 3, 1, 2) if self._transpose else values

    def _shift_by_one(self, slots: np.ndarray) -> None:
        """One flat copy, far quicker for images. What wraps round lands where the new frame goes."""
        flat = self._stack.reshape(len(self._stack), -1)
        flat[slots, :-1] = flat[slots, 1:]


class ObservationPipeline:
    def __init__(
        self, space: Space, slots: int, scalings: Mapping[str, Scaling], frames: int, wanted: Space | None
    ) -> None:
        """`wanted` is the policy's own observation space, if it has one."""
        self._keyed = is_keyed(space)
        parts = space.parts if self._keyed else {"": space}
        wanted_parts = {} if wanted is None else wanted.parts or {"": wanted}
        self._parts = {
            key: _Part(
                part, slots, scalings.get(key), frames, needs_transpose(part, frames, wanted_parts.get(key))
            )
            for key, part in parts.items()
        }

    def write(self, slots: np.ndarray, observations: Observations, fresh: np.ndarray | None = None) -> None:
        """`fresh` names those of the slots whose earlier frames are forgotten."""
        keyed = observations if isinstance(observations, dict) else {"": observations}
        for key, part in self._parts.items():
            part.write(slots, keyed[key], fresh)

    def read(self, slots: np.ndarray) -> Observations:
        if self._keyed:
            return {key: part.read(slots) for key, part in self._parts.items()}
        return self._parts[""].read(slots)


def is_keyed(space: Space) -> bool:
    """Nested spaces travel as objects, not as a dict of arrays."""
    return space.kind == "Dict" and all(part.dtype for part in space.parts.values())
