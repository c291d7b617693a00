"""What computes actions in a worker. A new runtime is one module here, and one line in `RUNTIMES`."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from farm.helper import Helper
from farm.kernels.network import Network
from farm.policies.actor import Actor
from farm.policies.artifact import KERNEL, PolicyArtifact
from farm.policies.device import kept_on_cpu
from farm.registry import Registry
from farm.spaces import Space


class Runtime:
    """Makes the actor of a policy from the files that its format gave."""

    title: ClassVar[str]
    """As the plan names it."""
    packages: ClassVar[tuple[str, ...]] = ()
    """What a host must be able to import."""
    start_seconds: ClassVar[float] = 0.0
    """How long it may pause between episodes without being hung."""
    own_mode: ClassVar[str] = ""
    """If `--deterministic` and `--stochastic` mean nothing to it, what to call its actions."""
    ignores_observations: ClassVar[bool] = False
    uses_gpu: ClassVar[bool] = False
    """Whether it computes on its worker's GPU, if there is one."""

    def actor(self, policy: PolicyArtifact, files: Mapping[str, Path], deterministic: bool) -> Actor:
        raise NotImplementedError

    def why_not_on_gpu(self, helper: Helper) -> str:
        """For one that `uses_gpu`: what keeps this installation from it, if anything."""
        return ""

    def least_batch(self, observations: Space) -> int | None:
        """Below how many episodes a batch is wasteful, if the back end is not the one to say."""
        return None


class NetworkRuntime(Runtime):
    """Its policies are a `Network`, which a native loop can play."""

    def network(self, policy: PolicyArtifact, files: Mapping[str, Path]) -> Network:
        raise NotImplementedError

    def actor_for(self, network: Network, deterministic: bool, uses_masks: bool) -> Any:
        """An `Actor` for any network, with a `set_weights`."""
        raise NotImplementedError


RUNTIMES: Registry[Runtime] = Registry(
    {
        KERNEL: "farm.policies.runtimes.native:NativeRuntime",
        "random": "farm.policies.runtimes.native:RandomRuntime",
        "torch": "farm.policies.runtimes.torch:TorchRuntime",
        "agent": "farm.policies.runtimes.agent:AgentRuntime",
        "python": "farm.policies.runtimes.python:PythonRuntime",
        "module": "farm.policies.runtimes.model:ModuleRuntime",
        "onnxruntime": "farm.policies.runtimes.model:OnnxRuntime",
    }
)


def build_actor(policy: PolicyArtifact, files: Mapping[str, Path], deterministic: bool) -> Actor:
    with kept_on_cpu() if policy.why_on_cpu else contextlib.nullcontext():
        return RUNTIMES[policy.runtime].actor(policy, files, deterministic)


def uses_gpu(policy: PolicyArtifact) -> bool:
    """Whether it computes on its worker's GPU, if there is one."""
    return RUNTIMES[policy.runtime].uses_gpu and not policy.why_on_cpu


def policy_packages(policy: PolicyArtifact) -> set[str]:
    """What a host must be able to import to play it, other than the user's own code."""
    own = {path.partition("/")[0].removesuffix(".py") for path in policy.code}
    return {*policy.modules, *RUNTIMES[policy.runtime].packages} - own
