"""The environment's own source, compiled to machine code by `farm.compiler`. The bits are Gymnasium's."""

import collections
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from farm.envs.backends import Backend, NativeLoop
from farm.envs.conditions import draws_arguments
from farm.envs.slots import Slots
from farm.errors import BadInput
from farm.helper import Helper
from farm.kernels.network import Network, ObservationNormalizer
from farm.work import Batch

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec

PAYING_SECONDS = 3.0
"""Under `auto`, a worker compiles if Python would take longer than this over the rest of the run."""
_MEASURING_SECONDS = 0.3
_PATIENCE_SECONDS = 10.0
"""It also compiles after this much Python in all, as in many short evaluations on warm workers."""
_NATIVE_SIMULATORS = frozenset(["ale_py", "Box2D", "mujoco", "nle", "pybullet"])
_MOST_BUILD_SECONDS = 1.0
_MOST_INSTANCE_BYTES = 200 * 2**20
"""Compiling and its proof hold instances of their own."""
_REMARK = re.compile(r": (\d+) of (\d+) in Python: (.*)", re.DOTALL)


@dataclass
class Family:
    """What this process knows of one environment's code, whatever its arguments and conditions."""

    first_seen: float = field(default_factory=time.process_time)
    mark: tuple[float, int] | None = None
    """The time and the run's progress after the first batch here."""
    progress: tuple[int, int] = (0, 0)
    seconds_left: float | None = None
    """Of the run, at the present rate. None if its length is not known."""
    next_compilation: float = 0.0
    """Under `auto`, when Python has had its turn again."""
    obstacles: dict[bytes, str] = field(default_factory=dict)
    """By what a spec records."""
    programs: collections.deque[Any] = field(default_factory=lambda: collections.deque(maxlen=6))
    varying: set[tuple[type, Any]] = field(default_factory=set)

    def note_progress(self, done: int, total: int) -> None:
        """Batches go out in order, so a batch's place says how far all workers together have come."""
        now = time.process_time()
        is_new_run = done <= self.progress[0] or total != self.progress[1]
        self.progress = (done, total)
        if done > total:
            self.seconds_left = None
        elif self.mark is None or is_new_run:
            self.mark = (now, done)
            self.seconds_left = 0.0
        elif now - self.mark[0] > _MEASURING_SECONDS:
            self.seconds_left = (now - self.mark[0]) * (total - done) / (done - self.mark[1])

    @property
    def would_gain(self) -> bool:
        """From compiling. A run of unknown length is taken to be half over."""
        spent = time.process_time() - self.first_seen
        left = spent if self.seconds_left is None else self.seconds_left
        return bool(self.programs) or left > PAYING_SECONDS or spent > _PATIENCE_SECONDS


class NotYet(Exception):
    """Compiling again so soon would not pay."""


_FAMILIES: dict[bytes, Family] = collections.defaultdict(Family)


def family_of(spec: "RolloutSpec") -> Family:
    """For the spec's environment."""
    env = spec.env
    content = [file.sha256 for file in (env.factory, *spec.info.code.values()) if file]
    return _FAMILIES[msgspec.msgpack.encode([env.id, env.imports, env.wrappers, content])]


def note_obstacle(spec: "RolloutSpec", obstacle: str) -> None:
    """Keeps this process from trying again."""
    family_of(spec).obstacles[_demands(spec)] = obstacle


def _demands(spec: "RolloutSpec") -> bytes:
    return msgspec.msgpack.encode(
        [spec.metrics, spec.slices, spec.policy.uses_masks, spec.policy.runtime, spec.backends]
    )


class CompiledBackend(Backend):
    """`--engine compiled`: it compiles before the run, or refuses."""

    title = "compiled environment"
    automatic = False
    takes_conditions = True
    least_batch = 48

    def obstacle(self, spec: "RolloutSpec") -> str | None:
        env, info = spec.env, spec.info
        causes = {
            "is an array environment": info.array,
            "is not reproducible": info.flaw,
            "must be played in order, or on one instance": spec.in_order
            or (spec.num_envs and not env.seed_globals),
            "has wrappers of a VecEnv": env.vec_wrappers,
            "is made with other arguments for each episode": draws_arguments(env.conditions),
            "is played by an agent with batched_step, which reads all of info": spec.policy.group_slots,
            "is timed by --episode-timeout": spec.episode_timeout,
            "shares the global generators with the policy": env.seed_globals and not spec.can_fuse_with(self),
        }
        cause = next((cause for cause, applies in causes.items() if applies), None)
        return cause and f"{env.id} cannot be compiled, since it {cause}. Drop --engine."

    def adapt(self, spec: "RolloutSpec", helper: Helper) -> "RolloutSpec":
        trial = spec
        if not spec.policy.format:
            # There is no policy yet, as in evolution.
            random = replace(spec.policy, format="random", runtime="random", actions=spec.info.actions)
            trial = replace(spec, policy=random, deterministic=False)
        files = {key: Path(file.path) for key, file in trial.files(helper).items()}
        in_python, played, reason = read_remark(helper.call("farm.rollout.runner:try_episodes", trial, files))
        if 2 * in_python > played:
            raise BadInput(
                f"{spec.env.id} does not compile: {reason}.\nChange that, or drop --engine compiled."
            )
        if in_python:
            return spec.warning(f"{in_python} of {played} trial episodes fell back to Python: {reason}.")
        return spec

    def is_due(self, spec: "RolloutSpec") -> bool:
        return _demands(spec) not in family_of(spec).obstacles

    def open(self, spec: "RolloutSpec", factory: Path | None, count: int) -> Slots:
        from farm.envs.backends.compiled.slots import CompiledSlots

        return CompiledSlots(spec, factory, count)

    def fuses(self, spec: "RolloutSpec") -> bool:
        return True

    def native_loop(
        self,
        spec: "RolloutSpec",
        factory: Path | None,
        network: Network,
        scalings: dict[str, ObservationNormalizer],
    ) -> NativeLoop | None:
        from farm.envs.backends.compiled.fused import open_loop

        return open_loop(spec, factory, network, scalings)

    def remark(self, spec: "RolloutSpec", player: Any, batch: Batch) -> str:
        episodes = batch.stop - batch.start
        family_of(spec).note_progress(spec.progress[0] + batch.stop, spec.progress[1])
        if obstacle := family_of(spec).obstacles.get(_demands(spec)):
            return f": {episodes} of {episodes} in Python: {obstacle}"
        count, reason = player.take_bail_outs(episodes) if hasattr(player, "take_bail_outs") else (0, "")
        return f": {count} of {episodes} in Python: {reason}" if count else ""


class CompilingBackend(CompiledBackend):
    """`auto`: each worker starts in Python, and compiles if the rest of the run is long enough to pay."""

    title = "Gymnasium"
    automatic = True
    starts_late = True
    least_batch = Backend.least_batch

    def obstacle(self, spec: "RolloutSpec") -> str | None:
        info = spec.info
        if (
            not info.checked
            or info.build_seconds > _MOST_BUILD_SECONDS
            or info.instance_bytes > _MOST_INSTANCE_BYTES
            or _NATIVE_SIMULATORS & set(info.modules)
        ):
            return f"{spec.env.id} is not worth an attempt to compile it."
        return super().obstacle(spec)

    def adapt(self, spec: "RolloutSpec", helper: Helper) -> "RolloutSpec":
        return spec

    def is_due(self, spec: "RolloutSpec") -> bool:
        return family_of(spec).would_gain and super().is_due(spec)


def read_remark(way: str) -> tuple[int, int, str]:
    """From a batch's `computed_by`: how many of how many episodes Python played, and why."""
    found = _REMARK.search(way)
    return (int(found[1]), int(found[2]), found[3]) if found else (0, 1, "")


def describe_compilation(ways: Mapping[str, int]) -> str:
    """For people, from how many units were computed in each way. Empty if no worker tried to compile."""
    compiled = 0.0
    reasons: collections.Counter[str] = collections.Counter()
    for way, units in ways.items():
        in_python, played, reason = read_remark(way)
        left = units * min(in_python / played, 1)
        reasons[reason] += left  # type: ignore[assignment]
        compiled += units - left if way.startswith(("compiled/", "compiling/")) else 0
    del reasons[""]
    total = sum(ways.values())
    if not reasons:
        return f"{_share(compiled, total)} of the episodes; none fell back to Python" if compiled else ""
    ((reason, _),) = reasons.most_common(1)
    if not compiled:
        return f"no: {reason}"
    fallen_back = _share(reasons.total(), total)
    return f"{_share(compiled, total)} of the episodes; {fallen_back} fell back to Python: {reason}"


def _share(part: float, whole: int) -> str:
    """With enough digits that a few are not none, and nearly all are not all."""
    nearest = min(part, whole - part) / whole
    digits = max(0, -math.floor(math.log10(nearest)) - 2) if nearest > 0 else 0
    return f"{part / whole:.{digits}%}"
