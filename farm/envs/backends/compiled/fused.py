"""Whole episodes of a network in a compiled environment, with no Python between steps."""

import contextlib
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.compiler import runtime
from farm.compiler.values import Unsupported
from farm.envs.backends.compiled.build import CompiledEpisodes
from farm.envs.backends.compiled.episode import ROWS, FusedEpisode
from farm.envs.backends.compiled.family import Difference, NotYet, note_obstacle
from farm.envs.backends.compiled.proof import Proof
from farm.envs.instance import Instance
from farm.envs.outcomes import Outcomes, as_label
from farm.kernels.codegen.cpu import LANES
from farm.kernels.codegen.flow import Variable, loop, repeat_while, when
from farm.kernels.codegen.kernel import Kernel
from farm.kernels.codegen.memory import Array, Pointer, Record, local_array
from farm.kernels.codegen.values import Value
from farm.kernels.dense import TILE
from farm.kernels.network import Network, ObservationNormalizer
from farm.kernels.policy import POLICY, PackedPolicy, decide

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec

_ROUNDS_BETWEEN_HEARTBEATS = 2000
_FIRST_PROOF_SEED = 1_000_003
_UNUSABLE = -2
"""In place of the number of a bail-out: the policy's output was not finite."""

_LANES = Record(
    start=int,
    advance=int,
    has_one_hot=int,
    started=Array(np.int64),
    rows=Array(np.int64),
    seeds=Array(np.int64),
    steps=Array(np.int64),
    bail_outs=Array(np.int64),
)


def open_loop(
    spec: "RolloutSpec", factory: Path | None, network: Network, scalings: dict[str, ObservationNormalizer]
) -> "CompiledLoop | None":
    """None if the environment does not compile, or is not to be compiled yet."""
    try:
        return CompiledLoop(spec, factory, network, scalings)
    except (Unsupported, Difference) as error:
        note_obstacle(spec, error)
    except NotYet:
        pass
    return None


class CompiledLoop:
    """A `NativeLoop`. Episodes that bail out are left in `Outcomes.undone`, for the general loop."""

    def __init__(
        self,
        spec: "RolloutSpec",
        factory: Path | None,
        network: Network,
        scalings: dict[str, ObservationNormalizer],
    ):
        """Raises `Unsupported` if most episodes bail out, and `Difference` if the proof fails."""
        self._spec = spec
        self._policy = PackedPolicy.of(network, spec.deterministic)
        self.set_weights = self._policy.set_weights
        with contextlib.closing(Instance(spec.env, factory)) as instance:
            spec.info.require_same_spaces(
                spec.env.id, instance.env.observation_space, instance.env.action_space
            )
            self._episode = episode = FusedEpisode(instance, spec, network, self._policy, scalings)
            self.compiled = CompiledEpisodes(spec, episode)
        self._last_bail_outs: list[int] = []
        self._started = np.zeros(1, np.int64)
        self._bail_outs = np.zeros(ROWS, np.int64)
        self._lanes = _LANES.pack(
            start=self.compiled.start,
            advance=self.compiled.advance,
            has_one_hot=any(len(each.sizes) for each in episode.inputs),
            started=self._started,
            rows=episode.row_of_lane.array,
            seeds=episode.seeds.array,
            steps=episode.steps.array,
            bail_outs=self._bail_outs,
        )
        with contextlib.closing(Proof(spec, factory, self.compiled)) as proof:
            self._prove(proof)

    def play(self, seeds: np.ndarray, heartbeat: Any, first_unit: int) -> Outcomes:
        outcomes = Outcomes(len(seeds), self._spec.metrics, self._spec.slices)
        bail_outs = np.zeros(len(seeds), np.int64)
        for low in range(0, len(seeds), ROWS):
            part = self._begin(seeds[low : low + ROWS])
            while self._run(part, _ROUNDS_BETWEEN_HEARTBEATS):
                heartbeat[0] += 1
            bail_outs[low : low + ROWS] = self._bail_outs[: len(part)]
            self._collect(outcomes, low, len(part))
        outcomes.undone = np.flatnonzero(bail_outs).tolist()
        self._last_bail_outs = bail_outs[outcomes.undone].tolist()
        return outcomes

    def take_bail_outs(self, episodes: int) -> tuple[int, str]:
        """How many of the last batch's episodes were left to Python, and the usual reason."""
        own = [number for number in self._last_bail_outs if number != _UNUSABLE]
        return len(own), self.compiled.explain(own) if own else ""

    def _begin(self, seeds: np.ndarray) -> np.ndarray:
        self._started[0] = 0
        self._bail_outs[: len(seeds)] = 0
        self._episode.row_of_lane.array[:] = -1
        return np.ascontiguousarray(seeds, np.int64)

    def _run(self, seeds: np.ndarray, rounds: int) -> bool:
        """Starts what it can, and takes up to so many steps in each lane. False once all have ended."""
        machine = self.compiled.machine.record
        busy = _kernel.call(self._policy.record, machine, self._lanes, seeds, len(seeds), rounds)
        runtime.reraise_interruption()
        return bool(busy)

    def _collect(self, outcomes: Outcomes, low: int, count: int) -> None:
        episode, place = self._episode, slice(low, low + count)
        outcomes.returns[place], outcomes.lengths[place] = episode.totals.array[:count].T
        outcomes.status[place] = episode.status.array[:count]
        for key, column in zip(episode.metric_keys, episode.metrics.array[:count].T, strict=True):
            outcomes.metrics[key][place] = column
        done = np.flatnonzero(self._bail_outs[:count] == 0)
        for column, key in enumerate(episode.slices):
            labels: dict[bytes, str] = {}
            for row, words in zip(done.tolist(), episode.labels.array[done, column], strict=True):
                if (written := words.tobytes()) not in labels:
                    value = self.compiled.read(words)
                    labels[written] = "" if value is None else as_label(value)
                outcomes.slices[key][low + row] = labels[written]

    def _prove(self, proof: Proof) -> None:
        bail_outs: list[int] = []
        while not proof.is_done:
            seeds = self._begin(np.array([_FIRST_PROOF_SEED + len(bail_outs)]))
            if goes_on := self._run(seeds, 0):
                proof.check_start(0)
            while goes_on and not proof.is_done:
                self._run(seeds, 1)
                goes_on = not self._bail_outs[0] and proof.check_step(0)
            if self._bail_outs[0]:
                proof.count_bail_out()
            bail_outs.append(int(self._bail_outs[0]))
        own = [number for number in bail_outs if number not in (0, _UNUSABLE)]
        if 2 * len(own) > len(bail_outs):
            raise Unsupported(self.compiled.explain(own))


def _episodes(
    policy: SimpleNamespace,
    machine: SimpleNamespace,
    lanes: SimpleNamespace,
    seeds: Pointer,
    count: Value,
    rounds: Value,
) -> Value:
    """An episode stays in its lane. Free lanes below the last busy one take part in `decide` in vain."""
    unusable, busy, left = local_array(bool, TILE), Variable(0), Variable(rounds)

    def settle(lane: Value, row: Value, result: Value) -> None:
        with when(result != 0):
            lanes.bail_outs[row] = result
            lanes.rows[lane] = -1

    def refill() -> None:
        busy.set(0)
        for lane in loop(TILE):
            for _ in repeat_while(lambda: (lanes.rows[lane] < 0) & (lanes.started[0] < count)):  # noqa: B023
                row = lanes.started[0]
                lanes.started[0] = row + 1
                lanes.rows[lane] = row
                lanes.seeds[lane] = seeds[row]
                runtime.renew(machine, lane)
                settle(lane, row, runtime.enter(machine, lanes.start, lane))
            with when(lanes.rows[lane] >= 0):
                busy.set(lane + 1)

    refill()
    for _ in repeat_while(lambda: (busy > 0) & (left > 0)):
        left.set(left - 1)
        decide(policy, lanes.seeds, lanes.steps, busy, unusable)
        with when(lanes.has_one_hot != 0):
            for first in loop(policy.inputs * TILE, LANES):
                policy.memory.store(first, 0)
        for lane in loop(busy):
            row = lanes.rows[lane]
            with when(row >= 0):
                result = Variable(_UNUSABLE)
                with when(~unusable[lane]):
                    result.set(runtime.enter(machine, lanes.advance, lane))
                settle(lane, row, result)
        refill()
    return busy


_kernel = Kernel(_episodes, [POLICY, runtime.MACHINE, _LANES, Array(np.int64), int, int])
