"""From what a user gives as a policy to its artifact and its files, through whichever format takes it."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from farm.errors import BadInput
from farm.helper import Helper
from farm.inputs.digests import read_file_ref, require_unchanged
from farm.kernels.network import encode_scalings
from farm.policies.artifact import FoundPolicy, PolicyArtifact
from farm.policies.checkpoints import find_policies
from farm.policies.formats import FORMATS, POLICY_CACHE
from farm.policies.vec_normalize import load_statistics, with_statistics
from farm.work import FileRef

Policy = str | FoundPolicy
"""As typed, or a live object that `capture_policy` saved."""


def claim_policy(text: str) -> FoundPolicy | None:
    """The policy that a name such as `random` stands for. None for a path."""
    for name in FORMATS:
        if found := FORMATS[name].claim(text):
            return dataclasses.replace(found, format=name)
    return None


def names_a_file(text: str) -> bool:
    return claim_policy(text) is None


def capture_policy(policy: Any, folder: Path, normalize: Any) -> Policy:
    """What a Python caller gave. A live object is saved in `folder`."""
    if isinstance(policy, str | os.PathLike):
        return os.fspath(policy)
    if isinstance(policy, FoundPolicy):
        return policy
    for name in FORMATS:
        if found := FORMATS[name].capture(policy, folder, normalize):
            return dataclasses.replace(found, format=name)
    raise BadInput(f"A {type(policy).__name__} is not a policy. Give a model, a path or an agent's class.")


def locate_policies(
    policies: Sequence[Policy], checkpoints: str | None, normalize: str | None
) -> Iterator[FoundPolicy]:
    """In the order given. Files are found together, so that their names tell them apart."""
    paths = [policy for policy in policies if isinstance(policy, str) and names_a_file(policy)]
    files = iter(find_policies(paths, checkpoints, normalize))
    counts = {path: len(find_policies([path], checkpoints, normalize)) for path in paths[:-1]}
    taken: set[str] = set()
    for policy in policies:
        if not isinstance(policy, str):
            group = [policy]
        elif claimed := claim_policy(policy):
            group = [claimed]
        else:
            group = list(itertools.islice(files, counts.get(policy)))
        for found in group:
            name, copies = found.name, 1
            while name in taken:
                copies += 1
                name = f"{found.name} ({copies})"
            taken.add(name)
            yield dataclasses.replace(found, name=name)


def prepare_policy(found: FoundPolicy, helper: Helper, imports: Sequence[str] = ()) -> PolicyArtifact:
    """Has its format read the policy, and adds what was found beside it."""
    policy = FORMATS[found.format].read(found, helper, imports)
    policy = replace(
        policy,
        name=found.name,
        format=found.format,
        source=policy.source or (found.path and read_file_ref(found.path)),
        reference=found.reference,
        training_seed=policy.training_seed if found.training_seed is None else found.training_seed,
        warnings=[*found.warnings, *found.statistics.warnings, *policy.warnings],
    )
    return with_statistics(policy, found, found.training.frame_stack if found.training else 1)


def policy_files(policy: PolicyArtifact, helper: Helper, imports: Sequence[str] = ()) -> dict[str, FileRef]:
    """The files of its runtime, and "scalings" if observations are normalised."""
    require_unchanged(filter(None, (policy.source, policy.statistics)))
    files = FORMATS[policy.format].files(policy, helper, imports)
    if policy.statistics:
        scalings = load_statistics(policy.statistics).scalings
        files["scalings"] = POLICY_CACHE.keep(encode_scalings(scalings), ".scalings")
    return files
