"""A live environment or VecEnv at one moment, taken apart as far as farm can play the parts exactly."""

import functools
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from farm.envs.copies import CannotCopy, copies_of_members, copy_statistics, load_mixture, name_of, pickle_env
from farm.envs.layers import (
    DUMMY_VEC_ENV,
    SUBPROC_VEC_ENV,
    VEC_CHECK_NAN,
    VEC_ENV,
    VEC_FRAME_STACK,
    VEC_MONITOR,
    VEC_NORMALIZE,
    VEC_TRANSPOSE,
    full_name,
    is_a,
    vec_layers,
)
from farm.errors import BadInput
from farm.spaces import Space

_NATIVE = (VEC_NORMALIZE, VEC_FRAME_STACK, VEC_TRANSPOSE, VEC_MONITOR, VEC_CHECK_NAN)
"""farm does the work of these itself, so that the environments within can run on any back end."""


@dataclass(frozen=True)
class EnvSnapshot:
    """Nothing that happens to the original afterwards changes it."""

    name: str
    members: Sequence[bytes]
    """One pickle, or one for each of a VecEnv's unlike environments."""
    vec_normalize: Any = None
    """A VecNormalize whose statistics farm applies, or "none" if the pickle applies its own."""
    frame_stack: int | None = None
    """1 if the pickle stacks frames by itself."""
    vec_monitored: bool = False
    """A VecMonitor was taken off, so the return is that of the outermost wrapper."""

    @classmethod
    def of(cls, env: Any, *, for_sb3: bool = True) -> "EnvSnapshot":
        """`for_sb3` says that the policy moves an image's channels by itself."""
        if not is_a(env, VEC_ENV):
            return cls(name_of(env), [pickle_env(env)])
        *wrappers, base = vec_layers(env)
        if any(getattr(base, "_options", ())):
            raise CannotCopy(
                "The VecEnv has options for its next reset, which SB3 gives to only the first episode. "
                "To give one to every episode, use set={'option.KEY': VALUE} in place of set_options."
            )
        normalizer = next((each for each in wrappers if is_a(each, VEC_NORMALIZE)), None)
        stack = next((each for each in wrappers if is_a(each, VEC_FRAME_STACK)), None)
        if not (_is_unaltered(base, DUMMY_VEC_ENV, SUBPROC_VEC_ENV) and _are_native(wrappers, for_sb3)):
            name = name_of(base.envs[0]) if is_a(base, DUMMY_VEC_ENV) else type(base).__name__
            return cls(name, [pickle_env(env)], normalizer and "none", stack and 1)
        copies = copies_of_members(base)
        if len({each.fingerprint for each in copies}) == 1:
            copies = copies[:1]
        return cls(
            " + ".join(dict.fromkeys(each.name for each in copies)),
            [each.pickled for each in copies],
            normalizer and copy_statistics(normalizer),
            stack and int(stack.stacked_obs.n_stack),
            any(is_a(each, VEC_MONITOR) for each in wrappers),
        )

    def factory(self, first_seed: int) -> Callable[[], Any]:
        """What makes copies. `first_seed` is that of episode 0, from which members take turns."""
        members = self.members
        if self.vec_monitored:
            members = [pickle.dumps(_Monitored(each)) for each in members]
        if len(members) == 1:
            return functools.partial(pickle.loads, members[0])
        return functools.partial(load_mixture, members, first_seed)

    def refuse_conflicts(self, normalize: Any, frame_stack: int | None) -> None:
        """Of the options of a call with the environment's own wrappers."""
        if frame_stack and self.frame_stack not in (None, frame_stack):
            raise BadInput(
                f"frame_stack is {frame_stack}, but the environment has a VecFrameStack. Leave one out."
            )
        if self.vec_normalize == "none" and normalize is not None:
            raise BadInput(
                "normalize cannot replace a VecNormalize that is between other VecEnv wrappers. "
                "Load the statistics into that one, and leave normalize out."
            )


class _Monitored:
    """Unpickles as the environment inside a Monitor."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return load_monitored, (self._pickled,)


def load_monitored(pickled: bytes) -> gym.Env:
    """Stored runs name this function."""
    from stable_baselines3.common.monitor import Monitor

    return Monitor(pickle.loads(pickled))


def _is_unaltered(layer: Any, *names: str) -> bool:
    """Exactly one of these classes, with no method replaced."""
    kind = type(layer)
    return full_name(kind) in names and not any(callable(getattr(kind, key, None)) for key in vars(layer))


def _are_native(wrappers: Sequence[Any], for_sb3: bool) -> bool:
    """Whether farm's own normalisation and stacking do just what these do. The outermost is first."""
    if not all(_is_unaltered(each, *_NATIVE) for each in wrappers):
        return False
    kinds = [full_name(type(each)) for each in wrappers]
    if any(kinds.count(kind) > 1 for kind in (VEC_NORMALIZE, VEC_FRAME_STACK, VEC_TRANSPOSE)):
        return False
    for place, (kind, wrapper) in enumerate(zip(kinds, wrappers, strict=True)):
        outside = kinds[:place]
        if kind == VEC_TRANSPOSE and (not for_sb3 or VEC_NORMALIZE in outside or VEC_FRAME_STACK in outside):
            return False
        if kind == VEC_NORMALIZE and wrapper.norm_reward and VEC_MONITOR in outside:
            return False
        if kind == VEC_FRAME_STACK and not _stacks_as_usual(wrapper):
            return False
    return True


def _stacks_as_usual(wrapper: Any) -> bool:
    """Along the axis that farm would take, which `channels_order` or a VecNormalize within can change."""
    *_, base = vec_layers(wrapper)
    expected = Space.of(base.observation_space).stacked(wrapper.stacked_obs.n_stack)
    return str(Space.of(wrapper.observation_space)) == str(expected)
