"""What changes observations on their way to the policy, and actions on their way back."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from farm.kernels.network import ObservationNormalizer, load_scalings
from farm.rollout.spec import RolloutSpec
from farm.spaces import Observations, Space

Parts = dict[str, np.ndarray]
"""A batch of observations by key. A plain array is under the empty text."""


class Transform:
    """One step of a pipeline. It keeps any state by slot, so that episodes stay independent."""

    spaces: dict[str, Space]
    """Of the parts that it gives."""

    def observations(self, slots: np.ndarray, parts: Parts, fresh: np.ndarray | None) -> Parts:
        """`fresh` names those of the slots that start an episode."""
        return parts

    def actions(self, slots: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return actions


class Normalize(Transform):
    """VecNormalize, with its statistics fixed."""

    def __init__(self, spaces: Mapping[str, Space], scalings: Mapping[str, ObservationNormalizer]) -> None:
        self._scalings = {key: scaling for key, scaling in scalings.items() if key in spaces}
        self.spaces = dict(spaces)
        for key in self._scalings:
            self.spaces[key] = msgspec.structs.replace(spaces[key], dtype="float32")

    def observations(self, slots: np.ndarray, parts: Parts, fresh: np.ndarray | None) -> Parts:
        return parts | {key: scaling(parts[key]) for key, scaling in self._scalings.items()}


class FrameStack(Transform):
    """VecFrameStack. `layouts` are the environment's spaces, which say where an image has its channels."""

    def __init__(self, spaces: Mapping[str, Space], layouts: Mapping[str, Space], slots: int, frames: int):
        self.spaces = {
            key: msgspec.structs.replace(space, shape=layouts[key].stacked(frames).shape)
            for key, space in spaces.items()
        }
        for key, layout in layouts.items():
            if "int" in layout.dtype and not layout.is_image:
                # VecFrameStack keeps the space's dtype, so it cuts normalised values to whole numbers.
                self.spaces[key] = msgspec.structs.replace(self.spaces[key], dtype=layout.dtype)
        self._stacks = _buffers(self.spaces, slots)
        self._axes = {key: 1 if layouts[key].has_channels_first else -1 for key in spaces}

    def observations(self, slots: np.ndarray, parts: Parts, fresh: np.ndarray | None) -> Parts:
        for key, held in self._stacks.items():
            if fresh is not None:
                held[fresh] = 0
            # With the stacking axis moved last, one piece of code shifts either kind of stack.
            stack = np.moveaxis(held, self._axes[key], -1)
            newest = np.moveaxis(parts[key], self._axes[key], -1)
            depth = newest.shape[-1]
            if depth == 1 and stack.flags.c_contiguous:
                # One flat copy is far quicker for images. What wraps round lands where the new frame goes.
                flat = stack.reshape(len(stack), -1)
                flat[slots, :-1] = flat[slots, 1:]
            else:
                stack[slots, ..., :-depth] = stack[slots, ..., depth:]
            stack[slots, ..., -depth:] = newest
        return {key: held.take(slots, axis=0) for key, held in self._stacks.items()}


class ObservationPipeline:
    """Holds what the policy sees of each slot: normalised and stacked in either order, and transposed."""

    def __init__(
        self,
        space: Space,
        slots: int,
        scalings: Mapping[str, ObservationNormalizer],
        frames: int,
        wanted: Space | None,
    ) -> None:
        """`wanted` is the policy's own observation space, if it has one."""
        self.casts = True
        """Whether observations take their space's dtype, as in a DummyVecEnv."""
        self._slots = slots
        self._is_keyed = space.is_keyed
        self._wanted = {} if wanted is None else wanted.parts or {"": wanted}
        self._transforms: list[Transform] = []
        layouts = space.parts if space.is_keyed else {"": space}
        self._hold(layouts)
        # The shape of the statistics shows whether VecNormalize lay inside VecFrameStack or outside.
        stacked = {key: layout.stacked(frames).shape for key, layout in layouts.items() if frames > 1}
        outside = {key: each for key, each in scalings.items() if each.mean.shape == stacked.get(key)}
        if inside := {key: each for key, each in scalings.items() if key not in outside}:
            self.append(Normalize(self.spaces, inside))
        if frames > 1:
            self.append(FrameStack(self.spaces, layouts, slots, frames))
        if outside:
            self.append(Normalize(self.spaces, outside))

    def append(self, transform: Transform) -> None:
        """Adds a step next to the policy. It takes parts of the present `spaces`."""
        self._transforms.append(transform)
        self._hold(transform.spaces)

    def write(self, slots: np.ndarray, observations: Observations, fresh: np.ndarray | None = None) -> None:
        """`fresh` names those of the slots that start an episode."""
        parts = observations if isinstance(observations, dict) else {"": observations}
        for transform in self._transforms:
            parts = transform.observations(slots, parts, fresh)
        for key, held in self._held.items():
            if not self.casts and held.dtype != parts[key].dtype:
                self._held[key] = held.astype(parts[key].dtype)
            self._held[key][slots] = parts[key]

    def read(self, slots: np.ndarray) -> Observations:
        parts = {key: held.take(slots, axis=0) for key, held in self._held.items()}
        for key in self._transposed:
            parts[key] = parts[key].transpose(0, 3, 1, 2)
        return parts if self._is_keyed else parts[""]

    def actions(self, slots: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The policy's actions, as the environment gets them."""
        for transform in reversed(self._transforms):
            actions = transform.actions(slots, actions)
        return actions

    def _hold(self, spaces: dict[str, Space]) -> None:
        self.spaces = spaces
        self._held = _buffers(spaces, self._slots)
        self._transposed: Sequence[str] = [
            key
            for key, space in spaces.items()
            if key in self._wanted and self._wanted[key].is_transpose_of(space)
        ]


def open_pipeline(spec: RolloutSpec, files: Mapping[str, Path], slots: int) -> ObservationPipeline:
    """All the transforms that a spec asks for."""
    space, wanted = spec.info.observations, spec.policy.observations
    pipeline = ObservationPipeline(space, slots, scalings_in(files), spec.frame_stack, wanted)
    # A VecNormalize within gives floats, whatever its space says.
    pipeline.casts = not spec.info.vector
    return pipeline


def scalings_in(files: Mapping[str, Path]) -> dict[str, ObservationNormalizer]:
    return load_scalings(files["scalings"]) if "scalings" in files else {}


def _buffers(spaces: Mapping[str, Space], slots: int) -> Parts:
    return {key: np.zeros((slots, *space.shape), space.dtype or object) for key, space in spaces.items()}
