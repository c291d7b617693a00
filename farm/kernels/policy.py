"""A network and its head, packed for compiled code."""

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
from farm.kernels.network import Head, Layer, Network, Program
from farm.kernels.program import ProgramPlan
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
    encode=int,
    encoder=int,
    features_at=int,
    states=int,
    state_at=int,
    initial_state=Array(np.float32),
)
"""`masks` is (choices, TILE) and `actions` is (parts, TILE). For choices, `low` holds each part's first.

A recurrent network keeps (states, TILE) values at `state_at` in `memory`.
"""

_KINDS_FOR_SPACE = {
    "Box": {"fixed", "uniform", "gaussian", "spread", "sde"},
    "Discrete": {"fixed", "uniform", "categorical", "greedy"},
    "MultiDiscrete": {"fixed", "uniform", "categorical", "greedy"},
    "MultiBinary": {"fixed", "uniform", "categorical", "bernoulli"},
}
_NO_MASKS = np.zeros(0, bool)
_NO_STATE = np.zeros(0, np.float32)
_PLAIN = dict(encode=0, encoder=0, features_at=0, states=0, state_at=0, initial_state=_NO_STATE)  # noqa: C408


class PackedPolicy:
    """It holds its own workspace, so two threads cannot share it. With no layers, inputs go to the head."""

    def __init__(
        self,
        layers: Sequence[Layer],
        head: Head,
        inputs: int,
        deterministic: bool,
        program: Program | None = None,
        encoder: Program | None = None,
        dtype: np.dtype | None = None,
    ) -> None:
        space = head.actions
        kind, is_sampled = _variant(head, deterministic)
        sizes, low, high = _describe(
            space.kind, space.shape, space.low, space.high, space.sizes, space.starts
        )
        parts, choices = len(low), sum(sizes.tolist())
        self._plan: DensePlan | ProgramPlan
        if program:
            self._plan = ProgramPlan(program, encoder, inputs)
            outputs, latents = program.outputs, program.latents
            fields = self._plan.fields
        else:
            self._plan = DensePlan(layers, inputs, keeps_latent=kind == "sde")
            outputs, latents = layers[-1].weight.shape if layers else (inputs, 0)
            fields = {**self._plan.fields, **_PLAIN, "forward": dense.forward.address if layers else 0}
        self._states = np.zeros((0, fields["states"]), np.float32)
        _check_fit(head, kind, parts, choices, outputs, latents)
        self._inputs = inputs
        self._choices = choices
        self._parts = parts
        self._shape, self.dtype = (-1, *space.shape), np.dtype(space.dtype if dtype is None else dtype)
        if self.dtype.kind != "f":
            # The largest int64 rounds up as a float64, and would not fit again.
            high = np.minimum(high, 2.0**63 - 1024)
        self.record = POLICY.pack(
            **fields,
            choose=_choose_kernel(kind, is_sampled, space.kind == "Box").address,
            inputs=inputs,
            outputs_at=self._plan.outputs_at,
            latent_at=self._plan.latent_at,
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
            is_float32=self.dtype == np.float32,
            is_whole=self.dtype.kind != "f",
            masks=np.ones(choices * TILE, bool),
            actions=np.zeros(parts * TILE),
        )

    @classmethod
    def of(cls, network: Network, deterministic: bool) -> "PackedPolicy":
        """For any network. A uniform head takes no inputs."""
        inputs = 0 if network.head.kind == "uniform" else network.observations.width
        dtype = network.head.action_dtype
        return cls(
            network.layers, network.head, inputs, deterministic, network.program, network.encoder, dtype
        )

    def set_weights(self, values: np.ndarray) -> None:
        """Each layer's weights and then its biases, flat. Only for a dense network."""
        if not isinstance(self._plan, DensePlan):
            raise TypeError("Only a dense network's weights can be replaced.")
        self._plan.set_weights(values)

    def act(
        self,
        inputs: np.ndarray,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
        slots: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Actions, and which rows are unusable (None if none). Those get some action in the space.

        A recurrent network keeps a state for each slot, by default the row's number, and clears it at step 0.
        """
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
        slots = self._with_states(slots, count) if self._states.shape[1] else steps
        failures = _act_kernel.call(
            self.record,
            inputs,
            masks,
            masks.size,
            seeds,
            steps,
            slots,
            self._states,
            count,
            actions,
            unusable,
        )
        return actions.astype(self.dtype).reshape(self._shape), unusable if failures else None

    def _with_states(self, slots: np.ndarray | None, count: int) -> np.ndarray:
        """The slots as the kernel takes them, once each has a row of state."""
        slots = np.ascontiguousarray(np.arange(count) if slots is None else slots, np.int64)
        if slots.size != count or slots.min(initial=0) < 0:
            raise ValueError(f"Expected {count} slots, none negative, but got {slots}.")
        missing = int(slots.max(initial=-1)) + 1 - len(self._states)
        if missing > 0:
            self._states = np.pad(self._states, [(0, missing), (0, 0)])
        return slots


def decide(policy: SimpleNamespace, seeds: Pointer, steps: Pointer, count: Value, unusable: Pointer) -> None:
    """Traced: from the inputs at the start of `policy.memory` to `policy.actions`, for up to a tile.

    It advances the state of each of the first `count` lanes, after clearing that of any lane at step 0.
    """
    with when(policy.encode != 0):
        for lane in loop(count):
            _encode(policy, policy.memory + lane, TILE, lane)
    _decide_from_features(policy, seeds, steps, count, unusable)


def move_state(policy: SimpleNamespace, to_lane: Value, from_lane: Value) -> None:
    """Traced: for a loop that moves an episode to another lane."""
    for index in loop(policy.states):
        row = policy.memory + (policy.state_at + index * TILE)
        row[to_lane] = row[from_lane]


def _encode(policy: SimpleNamespace, inputs: Pointer, stride: int, lane: Value) -> None:
    call(policy.encode, policy.encoder, inputs, stride, policy.memory + (policy.features_at + lane))


def _decide_from_features(
    policy: SimpleNamespace, seeds: Pointer, steps: Pointer, count: Value, unusable: Pointer
) -> None:
    with when(policy.states > 0):
        for lane in loop(count):
            with when(steps[lane] == 0):
                for index in loop(policy.states):
                    policy.memory[policy.state_at + index * TILE + lane] = policy.initial_state[index]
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
    slots: Pointer,
    states: Pointer,
    count: Value,
    actions: Pointer,
    unusable: Pointer,
) -> Value:
    tile_seeds, tile_steps = local_array(np.int64, TILE), local_array(np.int64, TILE)
    tile_unusable, failures = local_array(bool, TILE), Variable(0)
    state = policy.memory + policy.state_at
    for first in loop(count, TILE):
        live = at_most(count - first, TILE)
        for lane in loop(live):
            row = first + lane
            tile_seeds[lane], tile_steps[lane] = seeds[row], steps[row]
            _load_row(policy, inputs + row * policy.inputs, lane)
            for index in loop(policy.states):
                state[index * TILE + lane] = states[slots[row] * policy.states + index]
            for choice in loop(policy.choices):
                policy.masks[choice * TILE + lane] = True
                with when(mask_count > 0):
                    policy.masks[choice * TILE + lane] = masks[row * policy.choices + choice]
        _decide_from_features(policy, tile_seeds, tile_steps, live, tile_unusable)
        for lane in loop(live):
            unusable[first + lane] = tile_unusable[lane]
            failures.set(failures + tile_unusable[lane])
            for part in loop(policy.parts):
                actions[(first + lane) * policy.parts + part] = policy.actions[part * TILE + lane]
            for index in loop(policy.states):
                states[slots[first + lane] * policy.states + index] = state[index * TILE + lane]
    return failures


def _load_row(policy: SimpleNamespace, inputs: Pointer, lane: Value) -> None:
    """An image goes straight to the encoder, since spreading it over the tile would miss the cache."""
    with when(policy.encode != 0):
        _encode(policy, inputs, 1, lane)
    with when(policy.encode == 0):
        for feature in loop(policy.inputs):
            policy.memory[feature * TILE + lane] = inputs[feature]


_act_kernel = Kernel(
    _act,
    [
        POLICY,
        Array(np.float32),
        Array(bool),
        int,
        Array(np.int64),
        Array(np.int64),
        Array(np.int64),
        Array(np.float32),
        int,
        Array(float),
        Array(bool),
    ],
)
