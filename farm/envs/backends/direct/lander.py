"""Gymnasium's lunar landers, with Box2D stepped directly.

Checks, scalar NumPy calls and repeated trips into Box2D are over half of what their `step` costs. The worlds
and resets are still Gymnasium's own. The order of the arithmetic fixes the bits, so do not tidy it.
"""

from collections.abc import Generator, Iterator
from math import copysign, cos, sin, sqrt
from typing import Any

import numpy as np

from farm.envs.gymnasium_slots import GymnasiumSlots
from farm.envs.instance import Instance
from farm.envs.spec import EnvSpec
from farm.errors import describe_failure
from farm.spaces import Observations

_PIXELS = 30.0
"""To a metre."""
_RATE = 50
_HALF_WIDTH, _HALF_HEIGHT = 600 / _PIXELS / 2, 400 / _PIXELS / 2
_MAIN_THRUST, _SIDE_THRUST = 13.0, 0.6
_MAIN_NOZZLE, _SIDE_NOZZLE, _LEG = 4 / _PIXELS, 12 / _PIXELS, 18 / _PIXELS
_THROTTLES = ((0.0, 0.0), (0.0, -1.0), (1.0, 0.0), (0.0, 1.0))
"""For each discrete action: the main engine's, and the side engines', whose sign says which."""
_SEEN, _REWARD, _ENDED = slice(8), 8, 9

_Flight = Generator[tuple[float, ...], Any, None]


class LanderSlots(GymnasiumSlots):
    """Its steps give no infos, and leave the time limit to the episode loop."""

    def __init__(self, spec: EnvSpec, count: int) -> None:
        super().__init__(Instance(spec, None), spec, None, count, None)
        self._flights: list[Any] = [None] * count

    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> Observations:
        observations = super().reset(slots, seeds)
        for slot in slots.tolist():
            if instance := self._instances[slot]:
                next(flight := _fly(instance.env.unwrapped))
                self._flights[slot] = flight.send
        return observations

    def step(
        self, slots: np.ndarray, actions: np.ndarray
    ) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray]:
        heartbeat = self._heartbeat
        units = self._units
        flights = self._flights
        values: list[float] = []
        for slot, throttles in zip(slots.tolist(), _throttles(actions), strict=True):
            heartbeat[1] = units[slot]
            try:
                values += flights[slot](throttles)
            except Exception as error:
                self.failures[slot] = describe_failure(error)
                values += [0.0] * (_ENDED + 1)
        heartbeat[1] = -1
        rows = np.fromiter(values, float, len(values)).reshape(-1, _ENDED + 1)
        ended = rows[:, _ENDED] > 0
        return rows[:, _SEEN].astype(np.float32), rows[:, _REWARD], ended, np.zeros(len(rows), bool)


def _throttles(actions: np.ndarray) -> list[tuple[float, float]]:
    if actions.ndim == 1:
        return [_THROTTLES[action] for action in actions.tolist()]
    return [
        ((main + 1.0) * 0.5 if main > 0 else 0.0, side if abs(side) > 0.5 else 0.0)
        for main, side in actions.clip(-1, 1).tolist()
    ]


def _jitters(rng: np.random.Generator) -> Iterator[list[float]]:
    """Drawing ahead does no harm, since every reset has a seed."""
    while True:
        yield from (rng.uniform(-1.0, 1.0, (64, 2)) / _PIXELS).tolist()


def _fly(game: Any) -> _Flight:
    """One episode. It is sent throttles, and yields the observation, the reward and whether it has ended."""
    body = game.lander
    left, right = game.legs
    advance = game.world.Step
    push = body.ApplyLinearImpulse
    pad = float(game.helipad_y + _LEG)
    merit = float(game.prev_shaping)
    # These two follow the body's own memory.
    position, velocity = body.position, body.linearVelocity
    x, y, angle = position.x, position.y, body.angle
    main, side = yield ()
    for along, across in _jitters(game.np_random):
        s, c = sin(angle), cos(angle)
        if main:
            reach = _MAIN_NOZZLE + 2 * along
            dx, dy = s * reach - c * across, -c * reach - s * across
            push((-dx * _MAIN_THRUST * main, -dy * _MAIN_THRUST * main), (x + dx, y + dy), True)
        if side:
            reach, side = 3 * across + copysign(_SIDE_NOZZLE, side), abs(side)
            dx, dy = s * along - c * reach, -c * along - s * reach
            nozzle = x + dx - s * 17 / _PIXELS, y + dy + c * 14 / _PIXELS
            push((-dx * _SIDE_THRUST * side, -dy * _SIDE_THRUST * side), nozzle, True)
        advance(1 / _RATE, 180, 60)
        x, y, angle = position.x, position.y, body.angle
        east, up = (x - _HALF_WIDTH) / _HALF_WIDTH, (y - pad) / _HALF_HEIGHT
        drift, climb = velocity.x * _HALF_WIDTH / _RATE, velocity.y * _HALF_HEIGHT / _RATE
        spin = 20.0 * body.angularVelocity / _RATE
        on_left, on_right = 1.0 if left.ground_contact else 0.0, 1.0 if right.ground_contact else 0.0
        distance, speed = sqrt(east * east + up * up), sqrt(drift * drift + climb * climb)
        before, merit = merit, -100 * distance - 100 * speed - 100 * abs(angle) + 10 * on_left + 10 * on_right
        reward, ended = merit - before - main * 0.3 - side * 0.03, 0.0
        if not body.awake:
            reward, ended = 100.0, 1.0
        elif game.game_over or abs(east) >= 1:
            reward, ended = -100.0, 1.0
        main, side = yield east, up, drift, climb, angle, spin, on_left, on_right, reward, ended
