"""The worker's side: builds what a spec names, and plays batches of episodes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import msgspec

from farm.envs.backends import BACKENDS, NativeLoop
from farm.envs.outcomes import Outcomes
from farm.envs.slots import Slots
from farm.errors import BadInput
from farm.inputs.references import import_module, resolve_reference
from farm.kernels.network import Network
from farm.policies.actor import Actor, GroupActor
from farm.policies.runtimes import NetworkRuntime, build_actor
from farm.rollout.loop import EpisodeLoop
from farm.rollout.observers import Observer, observers_for
from farm.rollout.spec import RolloutSpec
from farm.rollout.transforms import open_pipeline, scalings_in
from farm.seeds import episode_seeds, seed_global_generators
from farm.work import Batch, Rows, Runner, read_payload

_warm_slots: dict[bytes, tuple[str, Slots]] = {}
"""The simulators last used and their back end, which the next policy on the same environment takes over."""


def start(payload: bytes, files: Mapping[str, Path]) -> Runner:
    spec, run_seed = read_payload(payload, tuple[RolloutSpec, int])
    return open_runner(spec, run_seed, files)


def open_runner(spec: RolloutSpec, run_seed: int, files: Mapping[str, Path]) -> Runner:
    if spec.backend.runner:
        return resolve_reference(spec.backend.runner)(spec, run_seed, files)
    if spec.fused:
        network = cast(NetworkRuntime, spec.runtime).network(spec.policy, files)
        if loop := open_native_loop(spec, files, network):
            return FusedRunner(loop, run_seed, computed_by(spec.backends[0], loop))
    return LoopRunner(spec, run_seed, files)


def computed_by(backend: str, player: object) -> str:
    """What a batch records of how it was computed: the back end, and the actor or the native loop."""
    return f"{backend}/{type(player).__name__}"


class FusedRunner:
    """Plays in a back end's native loop."""

    def __init__(self, loop: NativeLoop, run_seed: int, way: str) -> None:
        self._loop = loop
        self._run_seed = run_seed
        self._way = way

    def run(self, batch: Batch) -> Rows:
        seeds = episode_seeds(self._run_seed, batch.start, batch.stop)
        return self._loop.play(seeds, batch.pulse, batch.start).rows(batch.start, self._way)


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
        self._actor = build_actor(spec.policy, files, spec.deterministic)
        self._observers = [*observers_for(spec, self._actor), *observers]
        self._pipeline = open_pipeline(spec, files, self._open()[1].count)

    def run(self, batch: Batch) -> Rows:
        spec = self._spec
        backend, slots = self._open()
        way = computed_by(backend, self._actor)
        loop = EpisodeLoop(spec, slots, self._pipeline, self._observers)
        seeds = episode_seeds(self._run_seed, batch.start, batch.stop)
        if not spec.policy.group_slots:
            return loop.run(self._actor, seeds, batch.pulse, batch.start).rows(batch.start, way)
        outcomes = Outcomes(len(seeds), spec.metrics, spec.slices)
        for low in range(0, len(seeds), spec.group):
            seed_global_generators(int(seeds[low]))
            cast(GroupActor, self._actor).begin_group()
            group = seeds[low : low + spec.group]
            outcomes.paste(low, loop.run(self._actor, group, batch.pulse, batch.start + low))
        return outcomes.rows(batch.start, way)

    def _open(self) -> tuple[str, Slots]:
        if self._given_slots:
            return self._spec.backends[0], self._given_slots
        return warm_slots(self._spec, self._factory, self._actor)


def open_native_loop(spec: RolloutSpec, files: Mapping[str, Path], network: Network) -> NativeLoop | None:
    return spec.backend.native_loop(spec, files.get("factory"), network, scalings_in(files))


def warm_slots(spec: RolloutSpec, factory: Path | None, actor: Actor) -> tuple[str, Slots]:
    """The first of the spec's back ends that opens here, and its slots."""
    if spec.env.seed_globals and not spec.policy.group_slots:
        count = 1
    else:
        count = actor.fixed_slots or spec.backend.slots
    env = msgspec.structs.replace(spec.env, factory=None)
    content = [file.sha256 for file in (spec.env.factory, *spec.info.code.values()) if file]
    key = msgspec.msgpack.encode([env, content, spec.backends, spec.episode_timeout, count])
    if key not in _warm_slots:
        while _warm_slots:
            _warm_slots.popitem()[1][1].close()
        _warm_slots[key] = _open_first(spec, factory, count)
    return _warm_slots[key]


def _open_first(spec: RolloutSpec, factory: Path | None, count: int) -> tuple[str, Slots]:
    for name in spec.backends:
        if slots := BACKENDS[name].open(spec, factory, count):
            return name, slots
    raise BadInput(f"{spec.env.id} cannot run on {spec.backend.title} on this host. Use --engine gymnasium.")
