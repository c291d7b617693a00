"""Opens a simulator for direct stepping, if that gives the very bits of the installed Gymnasium."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from farm.envs.backends.direct import LANDERS, RUNNERS
from farm.envs.backends.direct.lander import LanderSlots
from farm.envs.backends.direct.locomotion import LocomotionSlots
from farm.envs.instance import Instance
from farm.envs.slots import Slots
from farm.envs.spec import EnvSpec

_RUNNER_STEPS, _LANDER_STEPS = 40, 400
"""Under random actions, a runner that can fall does so by then, and a lander crashes."""


def open_direct(spec: EnvSpec, count: int) -> Slots | None:
    """None for any other environment, or a Gymnasium whose rules or private fields have changed."""
    if spec.id not in (*RUNNERS, *LANDERS) or spec.physics:
        return None
    with contextlib.suppress(Exception), contextlib.closing(Instance(spec, None)) as instance:
        slots = (LanderSlots if spec.id in LANDERS else LocomotionSlots)(spec, count)
        stock = instance.env.unwrapped
        stock.action_space.seed(0)
        pilots, steps = [lambda _: stock.action_space.sample()], _RUNNER_STEPS
        if spec.id in LANDERS:
            from gymnasium.envs.box2d.lunar_lander import heuristic

            pilots, steps = [*pilots, partial(heuristic, stock)], _LANDER_STEPS
        if all(_agree(slots, stock, pilot, steps) for pilot in pilots):
            return slots
    return None


def _agree(slots: Slots, stock: Any, pilot: Callable[[Any], Any], steps: int) -> bool:
    first = np.zeros(1, np.int64)
    slots.reset(first, first)
    seen, _ = stock.reset(seed=0)
    for _ in range(steps):
        action = np.asarray(pilot(seen), stock.action_space.dtype)
        seen, _, ended, _ = theirs = stock.step(action[()])[:4]
        ours = (np.asarray(part)[0] for part in slots.step(first, action[None]))
        if not all(map(np.array_equal, ours, theirs)):
            return False
        if ended:
            break
    return True
