"""Runs a network on farm's own kernel, without torch."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from farm.kernels.network import Head, Network
from farm.policies.actor import Actor, UnusableOutputs
from farm.policies.artifact import PolicyArtifact
from farm.policies.runtimes import NetworkRuntime
from farm.spaces import Observations, Space, flattener

_NO_INPUTS = np.zeros(0, np.float32)


class NativeRuntime(NetworkRuntime):
    title = "farm's kernel"

    def network(self, policy: PolicyArtifact, files: Mapping[str, Path]) -> Network:
        return Network.load(files["network"])

    def actor(self, policy: PolicyArtifact, files: Mapping[str, Path], deterministic: bool) -> Actor:
        return self.actor_for(self.network(policy, files), deterministic, policy.uses_masks)

    def actor_for(self, network: Network, deterministic: bool, uses_masks: bool) -> "KernelActor":
        return KernelActor(network, deterministic, uses_masks)


class RandomRuntime(NativeRuntime):
    title = "random"
    ignores_observations = True

    def network(self, policy: PolicyArtifact, files: Mapping[str, Path]) -> Network:
        assert policy.actions
        return Network(Space("Other"), (), Head("uniform", policy.actions))


class KernelActor:
    fixed_slots: int | None = None

    def __init__(self, network: Network, deterministic: bool, uses_masks: bool = False) -> None:
        # Imported late, since the collector needs no code generator to plan.
        from farm.kernels.policy import PackedPolicy

        self.uses_masks = uses_masks
        is_blind = network.head.kind == "uniform"
        self._flatten = (lambda _: _NO_INPUTS) if is_blind else flattener(network.observations)
        self._policy = PackedPolicy.of(network, deterministic)
        self.set_weights = self._policy.set_weights

    def act(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        actions, unusable = self._policy.act(self._flatten(observations), masks, seeds, steps, slots)
        if unusable is not None:
            raise UnusableOutputs(actions, unusable)
        return actions
