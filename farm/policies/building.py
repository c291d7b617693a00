"""Makes the actor for a prepared policy, in a worker."""

from collections.abc import Mapping
from pathlib import Path

from farm.kernels.network import Network
from farm.policies.actor import Actor
from farm.policies.artifact import PolicyArtifact
from farm.policies.runtimes.native import LoweredActor


def build_actor(spec: PolicyArtifact, files: Mapping[str, Path], deterministic: bool) -> Actor:
    """`files` are those of `policy_files`."""
    if spec.kind == "lowered":
        return LoweredActor(Network.load(files["network"]), deterministic, spec.uses_masks)
    # Imported late, so that a worker on the lowered path never pays for torch.
    from farm.policies.sb3.actors import build_torch_actor

    return build_torch_actor(spec, files["model"], deterministic)
