"""The worker's side: builds what a spec names, and plays batches of episodes."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec
import numpy as np

from farm.envs.backends import BACKENDS, Fallback, NativeLoop
from farm.envs.outcomes import Outcomes
from farm.envs.slots import Slots
from farm.errors import BadInput
from farm.inputs.references import import_module, resolve_reference
from farm.kernels.network import Network
from farm.policies.actor import Actor, GroupActor
from farm.policies.device import digest_of_outputs
from farm.policies.runtimes import NetworkRuntime, build_actor
from farm.rollout.loop import EpisodeLoop
from farm.rollout.observers import Observer, observers_for
from farm.rollout.provenance import Provenance
from farm.rollout.spec import RolloutSpec
from farm.rollout.transforms import open_pipeline, scalings_in
from farm.rollout.vector_actor import VectorActor
from farm.seeds import HELD_OUT, episode_seeds, global_generators_state, seed_global_generators
from farm.work import RAW_OUTPUTS, Batch, Rows, Runner, read_payload

_SAMPLE_EPISODES = 16
Warm = TypeVar("Warm")
_warm_slots: dict[bytes, tuple[str, Any]] = {}
"""The simulators last used and their back end, which the next policy on the same environment takes over."""


def start(payload: bytes, files: Mapping[str, Path]) -> Runner:
    spec, run_seed = read_payload(payload, tuple[RolloutSpec, int])
    runner = open_runner(spec, run_seed, files)
    is_seeded = spec.env.seed_globals or spec.policy.group_slots or spec.seats
    if spec.info.checked and spec.info.spares_globals and not (spec.info.stock or is_seeded):
        runner = GlobalsRunner(runner)
    return DeviceRunner(runner) if spec.uses_gpu else runner


def open_runner(spec: RolloutSpec, run_seed: int, files: Mapping[str, Path]) -> Runner:
    if spec.backend.runner:
        return resolve_reference(spec.backend.runner)(spec, run_seed, files)
    if spec.can_fuse_with(spec.backend):
        return FusedRunner(spec, run_seed, files)
    return LoopRunner(spec, run_seed, files)


def try_episodes(spec: RolloutSpec, files: Mapping[str, Path]) -> Fallback | None:
    """In the helper, for a back end that must play to know if it can: what it left of a small batch."""
    runner = open_runner(spec, 0, files)
    try:
        # Slots may spend their first episodes on a check.
        runner.run(Batch(0, 2))
        return Provenance.read(runner.run(Batch(0, _SAMPLE_EPISODES)).computed_by).fallback
    finally:
        close_slots()


def computed_by(backend: str, player: object, fallback: Fallback | None = None) -> str:
    """What a batch records of how it was computed. The `player` is the actor or the native loop."""
    return str(Provenance(backend, type(player).__name__, fallback))


class GlobalsRunner:
    """Marks a batch that drew from a global generator. A draw on a rare path escapes any sample of rows."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def run(self, batch: Batch) -> Rows:
        before = global_generators_state()
        rows = self._runner.run(batch)
        if global_generators_state() == before:
            return rows
        provenance = dataclasses.replace(Provenance.read(rows.computed_by), drew_globally=True)
        return dataclasses.replace(rows, computed_by=str(provenance))


class DeviceRunner:
    """Adds what the collector needs to tell whether a CPU and a GPU compute the same bits."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        if hasattr(runner, "close"):
            self.close = runner.close

    def run(self, batch: Batch) -> Rows:
        if not batch.compares_devices:
            return self._runner.run(batch)
        with digest_of_outputs() as digest:
            rows = self._runner.run(batch)
        if digest and rows.columns:
            rows.columns[RAW_OUTPUTS] = digest * (batch.stop - batch.start)
        return rows


class FusedRunner:
    """Plays in a back end's native loop, and in the general one for as long as there is none."""

    def __init__(self, spec: RolloutSpec, run_seed: int, files: Mapping[str, Path]) -> None:
        self._spec = spec
        self._run_seed = run_seed
        self._player = FusedPlayer(
            spec, files, cast(NetworkRuntime, spec.runtime).network(spec.policy, files)
        )
        self._general = cache(lambda: LoopRunner(_without_first(spec), run_seed, files))

    def run(self, batch: Batch) -> Rows:
        spec = self._spec
        if loop := self._player.native_loop():
            seeds = episode_seeds(self._run_seed, batch.start, batch.stop)
            outcomes = self._player.play(seeds, batch.heartbeat, batch.start)
            rows = outcomes.rows(batch.start, computed_by(spec.backends[0], loop))
        else:
            rows = self._general().run(batch)
        fallback = spec.backend.after_batch(spec, loop, batch)
        provenance = dataclasses.replace(Provenance.read(rows.computed_by), fallback=fallback)
        return dataclasses.replace(rows, computed_by=str(provenance))


class FusedPlayer:
    """A network in the native loop of a spec's first back end. The general loop plays what that leaves."""

    def __init__(self, spec: RolloutSpec, files: Mapping[str, Path], network: Network) -> None:
        for module in spec.env.imports if spec.backend.runs_env_code else ():
            import_module(module)
        self._spec = spec
        self._files = files
        self._network = network
        self._loop: NativeLoop | None = None
        runtime = cast(NetworkRuntime, spec.runtime)
        self._actor = cache(lambda: runtime.actor_for(network, spec.deterministic, spec.policy.uses_masks))
        self._weights: np.ndarray | None = None

    def native_loop(self) -> NativeLoop | None:
        """None until the back end has one. Only then can it `play`."""
        spec = self._spec
        if not self._loop and spec.backend.is_due(spec):
            scalings = scalings_in(self._files)
            self._loop = spec.backend.native_loop(spec, self._files.get("factory"), self._network, scalings)
        return self._loop

    def set_weights(self, weights: np.ndarray) -> None:
        """Another network of the same shape."""
        assert self._loop
        self._loop.set_weights(weights)
        self._weights = weights

    def play(self, seeds: np.ndarray, heartbeat: Any, first_unit: int) -> Outcomes:
        assert self._loop
        outcomes = self._loop.play(seeds, heartbeat, first_unit)
        if undone := outcomes.undone:
            spec, actor = _without_first(self._spec), self._actor()
            if self._weights is not None:
                actor.set_weights(self._weights)
            slots = warm_slots(spec, self._files.get("factory"), actor)[1]
            pipeline = open_pipeline(spec, self._files, slots.count)
            # Evolution's units are whole members.
            units = [first_unit + row * (self._weights is None) for row in undone]
            loop = EpisodeLoop(
                spec, slots, pipeline, observers_for(spec, actor), lambda slot, row: units[row]
            )
            outcomes.paste_at(undone, loop.run(actor, seeds[undone], heartbeat))
        return outcomes


def _without_first(spec: RolloutSpec) -> RolloutSpec:
    return msgspec.structs.replace(spec, backends=spec.backends[1:] or spec.backends)


class LoopRunner:
    """Plays in the general loop."""

    def __init__(
        self,
        spec: RolloutSpec,
        run_seed: int,
        files: Mapping[str, Path],
        slots: Slots | None = None,
        observers: Sequence[Observer] = (),
    ) -> None:
        """`slots` replaces the environment, and `observers` join the spec's own, as for a video."""
        for module in spec.env.imports:
            import_module(module)
        self._spec = spec
        self._run_seed = run_seed
        self._factory = files.get("factory")
        self._given_slots = slots
        build = partial(build_actor, spec.policy, files, spec.deterministic)
        self._actor: Actor = VectorActor(build, spec.info.vector) if spec.info.vector else build()
        self._own_observers = observers_for(spec, self._actor)
        self._observers = [*self._own_observers, *observers]
        self._owner = os.urandom(8) if spec.in_order else b""
        self._sequence: Slots | None = None
        self._next = 0
        """For episodes in order: the instance that plays them, and the episode that it has come to."""
        self._pipeline = open_pipeline(spec, files, self._open()[1].count)

    def run(self, batch: Batch) -> Rows:
        spec = self._spec
        if spec.in_order:
            self._catch_up(batch)
        backend, slots = self._open()
        loop = EpisodeLoop(spec, slots, self._pipeline, self._observers)
        outcomes = self._play(loop, batch)
        fallback = spec.backend.after_batch(spec, slots, batch)
        return outcomes.rows(batch.start, computed_by(backend, self._actor, fallback))

    def _play(self, loop: EpisodeLoop, batch: Batch) -> Outcomes:
        spec = self._spec
        seeds = episode_seeds(self._run_seed, batch.start, batch.stop)
        if not (spec.group > 1 or spec.in_order):
            return loop.run(self._actor, seeds, batch.heartbeat, batch.start)
        outcomes = Outcomes(len(seeds), spec.metrics, spec.slices)
        for low in range(0, len(seeds), spec.group):
            if spec.policy.group_slots:
                seed_global_generators(int(seeds[low]))
                cast(GroupActor, self._actor).begin_group()
            group = seeds[low : low + spec.group]
            outcomes.paste(low, loop.run(self._actor, group, batch.heartbeat, batch.start + low))
        return outcomes

    def _catch_up(self, batch: Batch) -> None:
        """Brings one instance to the batch's first episode, by playing all those before it."""
        first = batch.start - batch.start % HELD_OUT
        if not first <= self._next <= batch.start:
            self._owner = os.urandom(8)
        slots = self._open()[1]
        if slots is not self._sequence:
            self._sequence = slots
            self._next = first
        # These episodes are not the batch's, so no unit is blamed for a crash in one.
        loop = EpisodeLoop(self._spec, slots, self._pipeline, self._own_observers, lambda slot, episode: -1)
        self._play(loop, Batch(self._next, batch.start, heartbeat=batch.heartbeat))
        self._next = batch.stop

    def _open(self) -> tuple[str, Slots]:
        if self._given_slots:
            return self._spec.backends[0], self._given_slots
        return warm_slots(self._spec, self._factory, self._actor, self._owner)


def warm_slots(
    spec: RolloutSpec, factory: Path | None, actor: Actor, owner: bytes = b""
) -> tuple[str, Slots]:
    """The first of the spec's back ends that opens here, and its slots. No other `owner` has used them."""
    if spec.env.seed_globals and not spec.policy.group_slots:
        count = 1
    else:
        count = actor.fixed_slots or spec.backend.slots
    if spec.num_envs and not spec.policy.group_slots:
        count = min(count, spec.num_envs)
    names = [name for name in spec.backends if BACKENDS[name].is_due(spec)]
    # Slots other than the reference's may record only what their spec asks for.
    demands = [spec.metrics, spec.slices, spec.step_limit, spec.policy.uses_masks, spec.policy.runtime]
    detail = [count, owner, names, demands if names[1:] else []]
    return kept_warm(spec, detail, lambda: _open_first(spec, names, factory, count))


def kept_warm(
    spec: RolloutSpec, detail: object, open_anew: Callable[[], tuple[str, Warm]]
) -> tuple[str, Warm]:
    """What was last opened, if that was for the same environment and `detail`. Otherwise it is closed."""
    env = msgspec.structs.replace(spec.env, factory=None)
    content = [
        file.sha256 for file in (spec.env.factory, *spec.info.code.values(), *spec.info.data.values()) if file
    ]
    key = msgspec.msgpack.encode([env, content, spec.backends, spec.episode_timeout, detail])
    if key not in _warm_slots:
        close_slots()
        _warm_slots[key] = open_anew()
    return _warm_slots[key]


def close_slots() -> None:
    while _warm_slots:
        _warm_slots.popitem()[1][1].close()


def _open_first(spec: RolloutSpec, names: list[str], factory: Path | None, count: int) -> tuple[str, Slots]:
    for name in names:
        if slots := BACKENDS[name].open(spec, factory, count):
            return name, slots
    raise BadInput(f"{spec.env.id} cannot run on {spec.backend.title} on this host. Use --engine gymnasium.")
