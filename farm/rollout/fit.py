"""Whether a policy's spaces are those of an environment."""

import msgspec
import numpy as np

from farm.errors import BadInput
from farm.spaces import Space


def check_fit(
    policy: str,
    env: str,
    wanted: tuple[Space, Space],
    given: tuple[Space, Space],
    frames: int,
    normalised: bool,
) -> list[str]:
    """Compares observation and action spaces. Refuses shapes that differ; returns warnings on bounds."""
    warnings = []
    seen = _as_seen(given[0], frames, wanted[0])
    for what, ours, theirs in (("observations", wanted[0], seen), ("actions", wanted[1], given[1])):
        if not _same_shape(ours, theirs):
            raise BadInput(
                f"{policy} does not fit {env}: the policy's {what} are {ours}, and the environment's are "
                f"{theirs}. {_remedy(what, ours, theirs)}"
            )
        exact = what == "actions" or not (normalised or frames > 1 or seen != given[0])
        if exact and not _same_bounds(ours, theirs):
            warnings.append(
                f"{policy} was trained with other bounds on its {what} than {env} has: "
                f"{_bounds_text(ours)} against {_bounds_text(theirs)}. "
                "Check that this is the right environment."
            )
    return warnings


def _as_seen(space: Space, frames: int, wanted: Space | None) -> Space:
    if space.kind == "Dict":
        wanted_parts = wanted.parts if wanted else {}
        parts = {key: _as_seen(part, frames, wanted_parts.get(key)) for key, part in space.parts.items()}
        return msgspec.structs.replace(space, parts=parts)
    if frames > 1 and space.kind != "Box":
        raise BadInput(f"Frames can be stacked only for Box observations, not {space}. Drop --frame-stack.")
    seen = space.stacked(frames)
    return (
        msgspec.structs.replace(seen, shape=wanted.shape) if wanted and wanted.is_transpose_of(seen) else seen
    )


def _same_shape(ours: Space, theirs: Space) -> bool:
    return (
        (ours.kind, ours.shape, ours.sizes) == (theirs.kind, theirs.shape, theirs.sizes)
        and ours.parts.keys() == theirs.parts.keys()
        and all(_same_shape(part, theirs.parts[key]) for key, part in ours.parts.items())
    )


def _same_bounds(ours: Space, theirs: Space) -> bool:
    if ours.kind == "Box":
        return np.allclose(_finite_bounds(ours), _finite_bounds(theirs), rtol=1e-5)
    same_parts = all(_same_bounds(part, theirs.parts[key]) for key, part in ours.parts.items())
    return ours.starts == theirs.starts and same_parts


def _finite_bounds(space: Space) -> np.ndarray:
    """Gym wrote "no bound" as the largest float32, and Gymnasium writes infinity."""
    return np.clip(space.bounds(), -1e38, 1e38)


def _bounds_text(space: Space) -> str:
    if space.kind == "Dict":
        return ", ".join(f"{key}: {_bounds_text(part)}" for key, part in space.parts.items())
    if space.kind != "Box":
        return f"{space} from {space.starts}"
    low, high = (
        "[" + ", ".join(f"{float(end):.3g}" for end in ends[:8]) + (", ...]" if len(ends) > 8 else "]")
        for ends in (space.low, space.high)
    )
    return f"{low} to {high}"


def _remedy(what: str, ours: Space, theirs: Space) -> str:
    sizes = [int(np.prod(space.shape)) for space in (ours, theirs)]
    if what == "observations" and ours.kind == theirs.kind == "Box" and len(ours.shape) == len(theirs.shape):
        if sizes[0] > sizes[1] > 0 and sizes[0] % sizes[1] == 0:
            return (
                f"Check --env. If it was trained on stacked frames, add --frame-stack {sizes[0] // sizes[1]}."
            )
        if sizes[0] == sizes[1] + 1:
            return "Check --env, and --wrapper: it may need sb3_contrib.common.wrappers:TimeFeatureWrapper."
    return "Check --env, --env-arg, --wrapper and --frame-stack against the training run."
