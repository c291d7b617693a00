"""The environment's own source, compiled to machine code by `farm.compiler`. The bits are Gymnasium's."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from farm.envs.backends import Backend, Fallback, NativeLoop
from farm.envs.backends.compiled.family import family_of, known_obstacle
from farm.envs.conditions import draws_arguments
from farm.envs.slots import Slots
from farm.errors import BadInput
from farm.helper import Helper
from farm.kernels.network import Network, ObservationNormalizer
from farm.work import Batch, paths_of

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec

_NATIVE_SIMULATORS = frozenset(["ale_py", "Box2D", "mujoco", "nle", "pybullet"])
_MOST_BUILD_SECONDS = 1.0
_MOST_INSTANCE_BYTES = 200 * 2**20
"""Compiling and its proof hold instances of their own."""


class CompiledBackend(Backend):
    """`--engine compiled`: it compiles before the run, or refuses."""

    title = "compiled environment"
    automatic = False
    compiles = True
    takes_conditions = True
    least_batch = 48

    def obstacle(self, spec: "RolloutSpec") -> str | None:
        cause = _cause(spec, self)
        return cause and f"{spec.env.id} cannot be compiled, since it {cause}. Drop --engine."

    def adapt(self, spec: "RolloutSpec", helper: Helper) -> "RolloutSpec":
        sample = spec
        if not spec.policy.format:
            # There is no policy yet, as in evolution.
            random = replace(spec.policy, format="random", runtime="random", actions=spec.info.actions)
            sample = replace(spec, policy=random, deterministic=False)
        fallback = helper.call("farm.rollout.runner:try_episodes", sample, paths_of(sample.files(helper)))
        if not fallback:
            return spec
        if fallback.share > 0.5:
            raise BadInput(
                f"{spec.env.id} does not compile: {fallback.reason}.\nChange that, or drop --engine compiled."
            )
        return spec.warning(
            f"{fallback.episodes} of the first {fallback.of} episodes fell back to Python: {fallback.reason}."
        )

    def is_due(self, spec: "RolloutSpec") -> bool:
        return not known_obstacle(spec)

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

    def after_batch(self, spec: "RolloutSpec", player: Any, batch: Batch) -> Fallback | None:
        episodes = batch.stop - batch.start
        family_of(spec).note_progress(spec.progress[0] + batch.stop, spec.progress[1])
        if obstacle := known_obstacle(spec):
            return Fallback(episodes, episodes, *obstacle)
        if not hasattr(player, "take_bail_outs"):
            return None
        count, reason = player.take_bail_outs(episodes)
        return Fallback(count, episodes, reason) if count else None


class CompilingBackend(CompiledBackend):
    """`auto`: each worker starts in Python, and compiles if the rest of the run is long enough to gain."""

    title = "Gymnasium"
    automatic = True
    starts_late = True
    least_batch = Backend.least_batch

    def obstacle(self, spec: "RolloutSpec") -> str | None:
        """It follows "no, since" in the plan."""
        info = spec.info
        causes = {
            "uses a simulator that is not written in Python": _NATIVE_SIMULATORS & set(info.modules),
            "was not checked before the run": not info.checked,
            "takes long to make; --engine compiled would try": info.build_seconds > _MOST_BUILD_SECONDS,
            "takes much memory; --engine compiled would try": info.instance_bytes > _MOST_INSTANCE_BYTES,
        }
        cause = _cause(spec, self) or next((cause for cause, applies in causes.items() if applies), None)
        return cause and f"the environment {cause}"

    def adapt(self, spec: "RolloutSpec", helper: Helper) -> "RolloutSpec":
        return spec

    def is_due(self, spec: "RolloutSpec") -> bool:
        return family_of(spec).would_gain and super().is_due(spec)


def _cause(spec: "RolloutSpec", backend: Backend) -> str | None:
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
        "shares the global generators with the policy": env.seed_globals and not spec.can_fuse_with(backend),
    }
    return next((cause for cause, applies in causes.items() if applies), None)
