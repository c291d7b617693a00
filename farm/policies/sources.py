"""From what a user gives as a policy to its artifact and its files, through whichever format takes it."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from farm.errors import BadInput
from farm.helper import Helper
from farm.inputs.digests import read_file_ref, require_unchanged
from farm.kernels.network import encode_scalings
from farm.policies.artifact import FoundPolicy, PolicyArtifact, StatisticsChoice
from farm.policies.cache import POLICY_CACHE
from farm.policies.checkpoints import find_groups
from farm.policies.formats import FORMATS
from farm.policies.vec_normalize import given_statistics, load_statistics, with_statistics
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
    raise BadInput(
        f"A {type(policy).__name__} is not a policy. Give a path, an SB3 model, a torch module, a function, "
        "a class or an object with predict."
    )


def locate_policies(
    policies: Sequence[Policy],
    checkpoints: str | None,
    normalize: str | None,
    loader: str | None = None,
    in_a_game: bool = False,
) -> Iterator[FoundPolicy]:
    """In the order given. Files are found together, so that their names tell them apart.

    In a game, the loader may be for another seat.
    """
    paths = [policy for policy in policies if isinstance(policy, str) and names_a_file(policy)]
    files = iter(find_groups(paths, checkpoints, normalize, loader, only_unread=in_a_game))
    taken: set[str] = set()
    for policy in policies:
        if not isinstance(policy, str):
            group = [_behind_statistics(policy, normalize, len(policies))]
        elif claimed := claim_policy(policy):
            group = [_behind_statistics(claimed, normalize, len(policies))]
        else:
            group = next(files)
        for found in group:
            name, copies = found.name, 1
            while name in taken:
                copies += 1
                name = f"{found.name} ({copies})"
            taken.add(name)
            yield dataclasses.replace(found, name=name)


def _behind_statistics(found: FoundPolicy, normalize: str | None, count: int) -> FoundPolicy:
    """`--normalize FILE` holds for a policy that has no training run too."""
    path = given_statistics(normalize) if normalize else None
    if found.training or path is None or not FORMATS[found.format].sees_observations:
        return found
    notice = (
        f"It sees observations as {path.name} normalises them. If it expects raw ones, evaluate it apart."
    )
    return dataclasses.replace(
        found, statistics=StatisticsChoice(path, warnings=(notice,) if count > 1 else ())
    )


def prepare_policy(found: FoundPolicy, helper: Helper, imports: Sequence[str] = ()) -> PolicyArtifact:
    """Has its format read the policy, and adds what was found beside it."""
    policy = FORMATS[found.format].read(found, helper, imports)
    policy = replace(
        policy,
        name=found.name,
        format=policy.format or found.format,
        source=policy.source or (found.path and read_file_ref(found.path)),
        reference=found.reference,
        training_seed=policy.training_seed if found.training_seed is None else found.training_seed,
        warnings=[*found.warnings, *found.statistics.warnings, *policy.warnings],
    )
    return with_statistics(policy, found, found.training.frame_stack if found.training else 1)


def check_reading_flags(policies: Sequence[PolicyArtifact], loader: str | None, asked: str | None) -> None:
    """Refuses a `--loader` that loaded nothing, and a `--policy-output` that chose nothing."""
    if loader and all(policy.loader != loader for policy in policies):
        raise BadInput("--loader is for policies that are files, and no policy here needs it. Drop it.")
    taken = sorted({policy.output for policy in policies if policy.output})
    if asked and asked not in taken:
        known = f"The only output is {', '.join(taken)}" if taken else "It is for ONNX and torch networks"
        raise BadInput(f"--policy-output: no policy has an output {asked!r}. {known}, so drop the flag.")


def policy_files(policy: PolicyArtifact, helper: Helper, imports: Sequence[str] = ()) -> dict[str, FileRef]:
    """The files of its runtime, and "scalings" if observations are normalised."""
    require_unchanged(policy.inputs())
    files = FORMATS[policy.format].files(policy, helper, imports)
    if policy.statistics:
        scalings = load_statistics(policy.statistics).scalings
        files["scalings"] = POLICY_CACHE.keep(encode_scalings(scalings), ".scalings")
    return files
