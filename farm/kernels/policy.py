"""Layers and a head, packed for compiled code."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from farm.kernels import dense
from farm.kernels.codegen.cpu import LANES
from farm.kernels.codegen.flow import Variable, loop, when
from farm.kernels.codegen.kernel import Kernel, call
from farm.kernels.codegen.memory import Array, Pointer, Raw, Record, local_array
from farm.kernels.codegen.values import Value, at_most
from farm.kernels.dense import TILE, DensePlan
from farm.kernels.network import Head, Layer
from farm.kernels.sampling import Chooser
from farm.spaces import Space

POLICY = Record(
    **dense.FIELDS,
    forward=int,
    choose=int,
    inputs=int,
    outputs_at=int,
    latent_at=int,
    latents=int,
    parts=int,
    choices=int,
    sizes=Array(np.int64),
    low=Array(np.float64),
    high=Array(np.float64),
    std=Array(np.float32),
    epsilon=float,
    clip_mean=float,
    squash=int,
    is_float32=int,
    is_whole=int,
    masks=Array(bool),
    actions=Array(np.float64),
)
"""`masks` is (choices, TILE) and `actions` is (parts, TILE). For choices, `low` holds each part's first."""

_KINDS_FOR_SPACE = {
    "Box": {"fixed", "uniform", "gaussian", "spread", "sde"},
    "Discrete": {"fixed", "uniform", "categorical", "greedy"},
    "MultiDiscrete": {"fixed", "uniform", "categorical", "greedy"},
    "MultiBinary": {"fixed", "uniform", "categorical", "bernoulli"},
}
_NO_MASKS = np.zeros(0, bool)


class PackedPolicy:
    """It holds its own workspace, so two threads cannot share it. With no layers, inputs go to the head."""

    def __init__(self, layers: Sequence[Layer], head: Head, inputs: int, deterministic: bool) -> None:
        space = head.actions
        kind, is_sampled = _variant(head, deterministic)
        sizes, low, high = _describe(
            space.kind, space.shape, space.low, space.high, space.sizes, space.starts
        )
        parts, choices = len(low), sum(sizes.tolist())
        plan = DensePlan(layers, inputs, keeps_latent=kind == "sde")
        self.set_weights = plan.set_weights
        outputs, latents = layers[-1].weight.shape if layers else (inputs, 0)
        _check_fit(head, kind, parts, choices, outputs, latents)
        self._inputs, self._choices, self._parts = inputs, choices, parts
        self._shape, self._dtype = (-1, *space.shape), np.dtype(space.dtype)
        if self._dtype.kind != "f":
            # The largest int64 rounds up as a float64, and would not fit again.
            high = np.minimum(high, 2.0**63 - 1024)
        self.record = POLICY.pack(
            **plan.fields,
            forward=dense.forward.address if layers else 0,
            choose=_choose_kernel(kind, is_sampled, space.kind == "Box").address,
            inputs=inputs,
            outputs_at=plan.outputs_at,
            latent_at=plan.latent_at,
            latents=latents,
            parts=parts,
            choices=choices,
            sizes=sizes,
            low=low,
            high=high,
            std=np.ascontiguousarray(head.std, np.float32),
            epsilon=head.epsilon,
            clip_mean=head.clip_mean if head.clip_mean > 0 else math.inf,
            squash=head.squash,
            is_float32=self._dtype == np.float32,
            is_whole=self._dtype.kind != "f",
            masks=np.ones(choices * TILE, bool),
            actions=np.zeros(parts * TILE),
        )

    def act(
        self, inputs: np.ndarray, masks: np.ndarray | None, seeds: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Actions, and which rows are unusable (None if none). Those get some action in the space."""
        count = len(seeds)
        inputs = np.ascontiguousarray(inputs, np.float32)
        seeds, steps = np.ascontiguousarray(seeds, np.int64), np.ascontiguousarray(steps, np.int64)
        if inputs.size != count * self._inputs or steps.size != count or seeds.size != count:
            raise ValueError(f"Expected {count} rows of {self._inputs} values, but got shape {inputs.shape}.")
        if masks is None or not self._choices:
            masks = _NO_MASKS
        else:
            masks = np.ascontiguousarray(masks, bool)
            if masks.size != count * self._choices:
                raise ValueError(f"Expected {count} masks of {self._choices} choices, but got {masks.shape}.")
        actions, unusable = np.empty(count * self._parts), np.empty(count, bool)
        failures = _act_kernel.call(
            self.record, inputs, masks, masks.size, seeds, steps, count, actions, unusable
        )
        return actions.astype(self._dtype).reshape(self._shape), unusable if failures else None


def decide(policy: SimpleNamespace, seeds: Pointer, steps: Pointer, count: Value, unusable: Pointer) -> None:
    """Traced: from the inputs at the start of `policy.memory` to `policy.actions`, for up to a tile."""
    with when(policy.depth > 0):
        call(policy.forward, policy.address, count)
    call(policy.choose, policy.address, seeds, steps, count, unusable)


def _variant(head: Head, deterministic: bool) -> tuple[str, bool]:
    """The kind of code that runs, and whether it samples. Many heads share their deterministic code."""
    space = head.actions.kind
    if head.kind not in _KINDS_FOR_SPACE.get(space, ()):
        raise ValueError(f"A {head.kind} head cannot choose from {head.actions}.")
    if head.kind == "uniform" or not (deterministic or head.kind == "fixed"):
        return head.kind, True
    has_logit_for_each_bit = space == "MultiBinary" and head.kind in ("bernoulli", "fixed")
    return "bernoulli" if has_logit_for_each_bit else "fixed", False


@lru_cache(maxsize=64)
def _describe(kind: Any, shape: tuple, low: tuple, high: tuple, sizes: tuple, starts: tuple) -> tuple:
    """Sizes, lows and highs. It takes the fields of a `Space`, which cannot itself be hashed."""
    if kind == "Box":
        lows, highs = Space(kind, shape, low=low, high=high).bounds()
        return np.zeros(0, np.int64), lows.ravel(), highs.ravel()
    if kind == "MultiBinary":
        sizes, starts = (2,) * math.prod(shape), (0,) * math.prod(shape)
    return np.array(sizes, np.int64), np.array(starts, np.float64), np.zeros(0)


def _check_fit(head: Head, kind: str, parts: int, choices: int, outputs: int, latents: int) -> None:
    """Compiled code checks no bounds."""
    needed = {"uniform": 0, "bernoulli": parts}.get(kind, choices or parts) * (
        2 if head.kind == "spread" else 1
    )
    if outputs != needed:
        raise ValueError(f"A {head.kind} head for {head.actions} needs {needed} outputs, not {outputs}.")
    if (kind == "gaussian" and head.std.size != parts) or (
        kind == "sde" and head.std.shape != (latents, parts)
    ):
        raise ValueError(
            f"Deviations of shape {head.std.shape} do not fit this {kind} head for {head.actions}."
        )


def _choose(
    kind: str,
    is_sampled: bool,
    is_box: bool,
    policy: SimpleNamespace,
    seeds: Pointer,
    steps: Pointer,
    count: Value,
    unusable: Pointer,
) -> None:
    for first in loop(count, LANES):
        chooser = Chooser(kind, is_sampled, policy, first, seeds.load(first), steps.load(first))
        if is_box:
            chooser.choose_in_box()
        else:
            chooser.choose_among_choices()
        unusable.store(first, chooser.unusable)


@cache
def _choose_kernel(kind: str, is_sampled: bool, is_box: bool) -> Kernel:
    return Kernel(_choose, [POLICY, Raw(np.int64), Raw(np.int64), int, Raw(bool)], (kind, is_sampled, is_box))


def _act(
    policy: SimpleNamespace,
    inputs: Pointer,
    masks: Pointer,
    mask_count: Value,
    seeds: Pointer,
    steps: Pointer,
    count: Value,
    actions: Pointer,
    unusable: Pointer,
) -> Value:
    tile_seeds, tile_steps = local_array(np.int64, TILE), local_array(np.int64, TILE)
    tile_unusable, failures = local_array(bool, TILE), Variable(0)
    for first in loop(count, TILE):
        live = at_most(count - first, TILE)
        for lane in loop(live):
            row = first + lane
            tile_seeds[lane], tile_steps[lane] = seeds[row], steps[row]
            for feature in loop(policy.inputs):
                policy.memory[feature * TILE + lane] = inputs[row * policy.inputs + feature]
            for choice in loop(policy.choices):
                policy.masks[choice * TILE + lane] = True
                with when(mask_count > 0):
                    policy.masks[choice * TILE + lane] = masks[row * policy.choices + choice]
        decide(policy, tile_seeds, tile_steps, live, tile_unusable)
        for lane in loop(live):
            unusable[first + lane] = tile_unusable[lane]
            failures.set(failures + tile_unusable[lane])
            for part in loop(policy.parts):
                actions[(first + lane) * policy.parts + part] = policy.actions[part * TILE + lane]
    return failures


_act_kernel = Kernel(
    _act,
    [
        POLICY,
        Array(np.float32),
        Array(bool),
        int,
        Array(np.int64),
        Array(np.int64),
        int,
        Array(float),
        Array(bool),
    ],
)
