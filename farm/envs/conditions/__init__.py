"""Conditions: named changes to an environment, such as `attr.g` = 12 or `obs-noise` = 0.1.

This module reads and checks them as plain data. `wrappers` applies them to an environment.
"""

import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from farm.envs.spec import EnvSpec
from farm.errors import BadInput, did_you_mean
from farm.inputs.numbers import real_number
from farm.inputs.yaml_files import parse_literal, require_plain

Conditions = Mapping[str, Any]
"""Each name's value. One that is drawn for each episode is text, such as `uniform(0,1)`."""

ARGUMENT, ATTRIBUTE, OPTION = "arg.", "attr.", "option."
PUSH = "mujoco.push"
DELAYS = ("obs-delay", "action-delay")
DISTURBANCES = ("obs-noise", "action-noise", *DELAYS, PUSH)
FACTORS = ("mujoco.mass", "mujoco.friction", "mujoco.gain", "mujoco.damping")
MOST_DELAY = 1000

_USUAL_HORIZON = 200
_KEYED = (ARGUMENT, ATTRIBUTE, OPTION)
_NAMES = f"The names are arg.KEY, attr.PATH, option.KEY, {', '.join(DISTURBANCES + FACTORS)}."
_DRAW = re.compile(r"\s*(uniform|loguniform)\s*\((.*)\)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Draw:
    """A value for each episode, from its seed."""

    low: float
    high: float
    is_log: bool
    is_whole: bool
    stream: int

    @classmethod
    def of(cls, name: str, value: Any) -> "Draw | None":
        """None for a fixed value."""
        match = _DRAW.fullmatch(value) if isinstance(value, str) else None
        if not match:
            return None
        ends = [real_number(end, f"Each end of {name}={value}") for end in match[2].split(",")]
        is_log = match[1].lower() == "loguniform"
        if len(ends) != 2 or not 0 < ends[1] - ends[0] < math.inf:
            raise BadInput(f"{name}={value} needs two finite ends, the lower first, such as {match[1]}(1,2).")
        if is_log and ends[0] <= 0:
            raise BadInput(f"{name}={value} needs ends above 0. Raise the lower one, or use uniform.")
        return cls(ends[0], ends[1], is_log, name in DELAYS, stream_of(f"{name} value"))

    def at(self, seed: int) -> float:
        generator = np.random.default_rng(seed + self.stream)
        high = self.high + 1 if self.is_whole else self.high
        if self.is_log:
            value = math.exp(generator.uniform(math.log(self.low), math.log(high)))
        else:
            value = generator.uniform(self.low, high)
        return int(value) if self.is_whole else value

    def at_each(self, seeds: np.ndarray) -> np.ndarray:
        return np.array([self.at(seed) for seed in seeds.tolist()])


class Checked(msgspec.Struct):
    """What trying the conditions showed, other than a refusal."""

    overwritten: list[str] = []
    """The conditions that `reset` undoes."""
    inert: list[str] = []
    """Those that changed nothing in a few episodes of random actions."""
    whole: list[str] = []
    """Those whose usual value is a whole number."""
    moves_time_limit: bool = False
    leaks: bool = False
    """An instance keeps something of one episode's drawn values for the next."""

    def warnings(self, env: str, inert: Iterable[str] = ()) -> Iterator[str]:
        """About the conditions that are overwritten, and about these of the inert ones."""
        for name in self.overwritten:
            yield (
                f"{name} is overwritten when {env} is reset, so the scores may say nothing of it. "
                "Vary what reset makes it from, or an option.KEY that reset reads."
            )
        for name in inert:
            yield (
                f"{name} changed nothing in a few episodes of random actions, so the scores may say nothing "
                f"of it. Check that {env} reads it, and not a copy that it made earlier."
            )


def with_conditions(env: EnvSpec, conditions: Conditions, max_steps: int | None) -> EnvSpec:
    """The environment with these conditions as well as its own. `max_steps` is the user's limit."""
    merged = {**env.conditions, **conditions}
    return msgspec.structs.replace(env, conditions=merged, max_steps=max_steps if PUSH in merged else None)


def stream_of(name: str) -> int:
    """Added to an episode's seed, it seeds a generator that no environment, policy or other name shares."""
    return (zlib.crc32(name.encode()) >> 1 | 1) << 32


def value_at(name: str, value: Any, seed: int) -> Any:
    """What the condition is in the episode with this seed."""
    draw = Draw.of(name, value)
    return draw.at(seed) if draw else value


def horizon_of(time_limit: int | None, max_steps: int | None) -> int:
    """The steps that an episode is taken to last, for timing a push."""
    return min(filter(None, (time_limit, max_steps)), default=_USUAL_HORIZON)


def push_step(generator: np.random.Generator, horizon: int) -> int:
    """Early enough that the rest of the episode shows whether the policy recovers."""
    return int(generator.integers(horizon // 10, horizon // 2 + 1))


def with_prefix(conditions: Conditions, prefix: str) -> dict[str, Any]:
    """The conditions of one kind, by their keys."""
    return {name.removeprefix(prefix): value for name, value in conditions.items() if name.startswith(prefix)}


def has_draws(conditions: Conditions) -> bool:
    """Whether any value is drawn for each episode."""
    return any(Draw.of(name, value) for name, value in conditions.items())


def draws_arguments(conditions: Conditions) -> bool:
    """Whether each episode needs an environment made for it."""
    return has_draws(with_prefix(conditions, ARGUMENT))


def arguments_at(conditions: Conditions, seed: int) -> dict[str, Any]:
    """What the conditions add to the environment's arguments, in the episode with this seed."""
    arguments = with_prefix(conditions, ARGUMENT)
    return {key: value_at(ARGUMENT + key, value, seed) for key, value in arguments.items()}


def known_name(text: str) -> str | None:
    """The name in its one spelling, if it is a condition's. Keys and parts keep their case."""
    text = text.strip()
    if (plain := re.sub(r"[\s_-]+", "-", text.lower())) in DISTURBANCES + FACTORS:
        return plain
    for prefix in (*_KEYED, *(f"{factor}." for factor in FACTORS)):
        if text.lower().startswith(prefix) and len(text) > len(prefix):
            return prefix + text[len(prefix) :]
    return None


def read_name(text: str) -> str:
    """As `known_name`, but any other text is refused."""
    if name := known_name(text):
        return name
    text = text.strip()
    key = text.partition(".")[2]
    near = [*DISTURBANCES, *FACTORS, *(prefix + key for prefix in _KEYED if key)]
    hint = did_you_mean(text, near)
    if not hint and text.isidentifier():
        hint = f" Did you mean 'arg.{text}' or 'attr.{text}'?"
    raise BadInput(f"There is no condition {text[:80]!r}.{hint} {_NAMES}")


def read_value(name: str, value: Any) -> Any:
    """The value as a run stores it, if the condition can take it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if draw := Draw.of(name, value):
        if not name.startswith(_KEYED):
            _read_amount(name, draw.low)
            _read_amount(name, draw.high)
        return "".join(value.lower().split())
    if name.startswith(_KEYED):
        require_plain(value, name)
        return list(value) if isinstance(value, tuple) else value
    return _read_amount(name, value)


def _read_amount(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e300:
        raise BadInput(f"{name} must be a number, 0 or more, not {value!r:.80}.")
    if name.startswith("mujoco.mass") and not value:
        raise BadInput(f"{name} is a factor, and must be above 0: a body needs a mass.")
    if name not in DELAYS:
        return float(value)
    if value != int(value) or value > MOST_DELAY:
        raise BadInput(f"{name} must be a whole number of steps from 0 to {MOST_DELAY:,}, not {value}.")
    return int(value)


def named_values(given: Mapping[str, Any] | Iterable[str] | str, flag: str) -> dict[str, Any]:
    """Each name and what was given for it, from a mapping or from texts of the form NAME=VALUE."""
    pairs: Iterable[Any]
    if isinstance(given, Mapping):
        pairs = given.items()
    else:
        pairs = [str(text).split("=", 1) for text in ([given] if isinstance(given, str) else given)]
    named = {}
    for pair in pairs:
        if len(pair) != 2 or (isinstance(pair[1], str) and not pair[1].strip()):
            raise BadInput(f"{flag} takes a name and a value, such as obs-noise=0.1, not {pair[0]!r:.80}.")
        name = read_name(str(pair[0]))
        if name in named:
            raise BadInput(f"{flag} names {name} twice. Give it once.")
        named[name] = pair[1]
    return named


def read_conditions(given: Mapping[str, Any] | Iterable[str] | str, flag: str = "--set") -> dict[str, Any]:
    """One value for each name. Text is read as on a command line."""
    named = named_values(given, flag)
    return {name: read_value(name, literal(value)) for name, value in named.items()}


def literal(value: Any) -> Any:
    """Text as the number, truth value or list that it spells, if it spells one."""
    return parse_literal(value.strip().replace("\u2212", "-")) if isinstance(value, str) else value


def describe_conditions(conditions: Conditions) -> str:
    """For people, so numbers are rounded."""
    return ", ".join(f"{name}={describe_value(value)}" for name, value in conditions.items())


def describe_value(value: Any) -> str:
    """For people, so numbers are rounded."""
    return f"{value:.6g}" if isinstance(value, float) else str(value)
