"""The dynamics, as traced code.

Each expression keeps the order and the precision of Gymnasium's operations, so that it rounds alike. Factors
that are exactly 1 are left out. State is float64, and an action is its number or its float32 value.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import pi
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from farm.envs.backends.classic.seeding import Generator
from farm.kernels.codegen.flow import Variable, repeat_while
from farm.kernels.codegen.values import Operand, Value, clip, floor, fma, where
from farm.kernels.elementary import cos, sin_cos

SOURCES = [Path(__file__).parent]
"""For the cache key of a kernel that traces these."""


class Outcome(NamedTuple):
    state: Sequence[Operand]
    reward: Operand
    terminated: Value | bool


class Physics(ABC):
    state_size: int
    observation_size: int
    choices: int
    """0 if the action is one real number."""

    def __repr__(self) -> str:
        return type(self).__name__

    @abstractmethod
    def start(self, generator: Generator) -> Sequence[Operand]: ...

    @abstractmethod
    def step(self, state: Sequence[Value], action: Value, setting: Value) -> Outcome: ...

    def observe(self, state: Sequence[Value]) -> Sequence[Value]:
        """Before rounding to float32."""
        return state[: self.observation_size]


class CartPole(Physics):
    state_size = 4
    observation_size = 4
    choices = 2

    def start(self, generator: Generator) -> Sequence[Operand]:
        return [generator.uniform(-0.05, 0.05) for _ in range(4)]

    def step(self, state: Sequence[Value], action: Value, setting: Value) -> Outcome:
        position, speed, angle, spin = state
        pole_mass = 0.1
        half_length = 0.5
        seconds = 0.02
        mass, moment = pole_mass + 1.0, pole_mass * half_length
        sine, cosine = sin_cos(angle)
        push = (where(action == 1, 10.0, -10.0) + moment * (spin * spin) * sine) / mass
        inertia = half_length * (4 / 3 - pole_mass * (cosine * cosine) / mass)
        spin_rate = (9.8 * sine - cosine * push) / inertia
        acceleration = push - moment * spin_rate * cosine / mass
        rates = (speed, acceleration, spin, spin_rate)
        position, speed, angle, spin = (
            value + seconds * rate for value, rate in zip(state, rates, strict=True)
        )
        fell = (abs(position) > 2.4) | (abs(angle) > 12 * 2 * pi / 360)
        return Outcome((position, speed, angle, spin), where(setting != 0, where(fell, -1.0, 0.0), 1.0), fell)


class Acrobot(Physics):
    state_size = 4
    observation_size = 6
    choices = 3

    def start(self, generator: Generator) -> Sequence[Operand]:
        return [generator.uniform(-0.1, 0.1).astype(np.float32) for _ in range(4)]

    def observe(self, state: Sequence[Value]) -> Sequence[Value]:
        return [*sin_cos(state[0])[::-1], *sin_cos(state[1])[::-1], state[2], state[3]]

    def step(self, state: Sequence[Value], action: Value, setting: Value) -> Outcome:
        seconds = 0.2
        slopes = [self._rates(state, action - 1)]
        for ahead in (seconds / 2, seconds / 2, seconds):
            stage = [value + ahead * rate for value, rate in zip(state, slopes[-1], strict=True)]
            slopes.append(self._rates(stage, action - 1))
        upper, lower, upper_spin, lower_spin = (
            value + seconds / 6 * (first + 2 * second + 2 * third + fourth)
            for value, first, second, third, fourth in zip(state, *slopes, strict=True)
        )
        upper, lower = self._wrap(upper), self._wrap(lower)
        is_up = -cos(upper) - cos(lower + upper) > 1
        after = (upper, lower, clip(upper_spin, -4 * pi, 4 * pi), clip(lower_spin, -9 * pi, 9 * pi))
        return Outcome(after, where(is_up, 0.0, -1.0), is_up)

    @staticmethod
    def _rates(state: Sequence[Value], torque: Value) -> Sequence[Value]:
        upper, lower, upper_spin, lower_spin = state
        sine, cosine = sin_cos(lower)
        inertia = 0.25 + (1.25 + cosine) + 1 + 1
        coupling = 0.25 + 0.5 * cosine + 1
        lower_load = 0.5 * 9.8 * cos(upper + lower - pi / 2)
        whirl = -0.5 * (lower_spin * lower_spin) * sine - lower_spin * upper_spin * sine
        upper_load = whirl + 1.5 * 9.8 * cos(upper - pi / 2) + lower_load
        drive = torque + coupling / inertia * upper_load - 0.5 * (upper_spin * upper_spin) * sine - lower_load
        lower_rate = drive / (1.25 - coupling * coupling / inertia)
        return upper_spin, lower_spin, -(coupling * lower_rate + upper_load) / inertia, lower_rate

    @staticmethod
    def _wrap(angle: Value) -> Value:
        wrapped = Variable(angle)
        for _ in repeat_while(lambda: (abs(wrapped) > pi).any()):
            wrapped.set(
                where(wrapped > pi, wrapped - 2 * pi, where(wrapped < -pi, wrapped + 2 * pi, wrapped))
            )
        return wrapped


class MountainCar(Physics):
    state_size = 2
    observation_size = 2
    choices = 3

    def start(self, generator: Generator) -> Sequence[Operand]:
        return generator.uniform(-0.6, -0.4), 0

    def step(self, state: Sequence[Value], action: Value, setting: Value) -> Outcome:
        position, speed = state
        position, speed = _drive(position, speed + ((action - 1) * 0.001 + cos(3 * position) * -0.0025))
        return Outcome((position, speed), -1.0, (position >= 0.5) & (speed >= setting))


class ContinuousMountainCar(Physics):
    """Gymnasium's state is float64 on the first step and float32 after it. A third entry says which."""

    state_size = 3
    observation_size = 2
    choices = 0

    def start(self, generator: Generator) -> Sequence[Operand]:
        return generator.uniform(-0.6, -0.4), 0, 1

    def step(self, state: Sequence[Value], action: Value, setting: Value) -> Outcome:
        first, later = (self._move(state, action, setting, dtype) for dtype in (np.float64, np.float32))
        position, speed, arrived = (where(state[2] != 0, *pair) for pair in zip(first, later, strict=True))
        after = (position.astype(np.float32), speed.astype(np.float32), 0)
        return Outcome(after, where(arrived, 100.0, 0.0) - action * action * 0.1, arrived)

    @staticmethod
    def _move(state: Sequence[Value], action: Value, goal_speed: Value, dtype: Any) -> Sequence[Value]:
        position, speed = state[0].astype(dtype), state[1].astype(dtype)
        slope = 0.0025 * cos((3 * position).astype(float))
        # An action that Gymnasium clips becomes a Python float; any other stays float32.
        clipped = clip(action, -1, 1) * 0.0015 - slope
        push = where(abs(action) > 1, clipped, action.astype(np.float32) * 0.0015 - slope.astype(np.float32))
        position, speed = _drive(position, speed + push.astype(dtype))
        return position, speed, (position >= 0.45) & (speed >= goal_speed.astype(dtype))


def _drive(position: Value, speed: Value) -> tuple[Value, Value]:
    speed = clip(speed, -0.07, 0.07)
    position = clip(position + speed, -1.2, 0.6)
    return position, where((position == -1.2) & (speed < 0), 0, speed)


class Pendulum(Physics):
    state_size = 2
    observation_size = 3
    choices = 0

    def start(self, generator: Generator) -> Sequence[Operand]:
        return generator.uniform(-pi, pi), generator.uniform(-1, 1)

    def observe(self, state: Sequence[Value]) -> Sequence[Value]:
        return [*sin_cos(state[0])[::-1], state[1]]

    def step(self, state: Sequence[Value], action: Value, setting: Value) -> Outcome:
        (angle, spin), seconds = state, 0.05
        torque = clip(action.astype(np.float32), -2, 2)
        tilt = fma(floor((angle + pi) / (2 * pi)), -2 * pi, angle + pi) - pi
        cost = tilt * tilt + 0.1 * (spin * spin) + 0.001 * (torque * torque)
        spin = clip(spin + (3 * setting / 2 * sin_cos(angle)[0] + 3 * torque) * seconds, -8, 8)
        return Outcome((angle + spin * seconds, spin), -cost, False)


PHYSICS: dict[str, Physics] = {
    "Acrobot-v1": Acrobot(),
    "CartPole-v0": CartPole(),
    "CartPole-v1": CartPole(),
    "MountainCar-v0": MountainCar(),
    "MountainCarContinuous-v0": ContinuousMountainCar(),
    "Pendulum-v1": Pendulum(),
}
