"""SB3 policies that farm's kernel does not run, on torch."""

from collections.abc import Mapping
from pathlib import Path

from farm.policies.actor import Actor
from farm.policies.artifact import PolicyArtifact
from farm.policies.runtimes import Runtime
from farm.spaces import Space


class TorchRuntime(Runtime):
    title = "torch"
    packages = ("stable_baselines3",)
    start_seconds = 10.0
    uses_gpu = True

    def actor(self, policy: PolicyArtifact, files: Mapping[str, Path], deterministic: bool) -> Actor:
        from farm.policies.runtimes.sb3_actors import build_torch_actor

        return build_torch_actor(policy, files["model"], deterministic)

    def least_batch(self, observations: Space) -> int:
        """A padded batch costs the same however few of its slots are live."""
        return 8 if len(observations.shape) == 3 else 128
