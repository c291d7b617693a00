"""What the learner asks of a game. An array's first two axes are the game and the agent."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from farm.envs.spec import MASK
from farm.errors import BadInput

MOST_STEPS = 10_000


@dataclass(frozen=True, eq=False)
class Role:
    """An agent type. Its action is a row of floats: a number for each choice, then the continuous values."""

    name: str
    agents: list[str]
    inputs: int
    sizes: tuple[int, ...]
    """How many options each choice has."""
    low: np.ndarray
    high: np.ndarray
    """The bounds of the continuous values."""
    observation_space: Any
    action_space: Any


@dataclass(frozen=True, eq=False)
class View:
    """What the agents of one type see before a step. The step may write over it."""

    observations: np.ndarray
    """float32 and flat."""
    acting: np.ndarray
    """False for an agent that is not in its game now."""
    masks: np.ndarray | None = None
    """Which options are legal, choice after choice."""


class Game(Protocol):
    """Many games, stepped together. They are over when no agent acts."""

    roles: dict[str, Role]

    def reset(self, seeds: np.ndarray) -> dict[str, View]: ...

    def step(self, actions: Mapping[str, np.ndarray]) -> tuple[dict[str, View], dict[str, np.ndarray]]:
        """Views and rewards."""
        ...

    def indicators(self) -> dict[str, float]:
        """Figures that describe the games since the last reset."""
        ...

    def close(self) -> None: ...


def make_role(name: str, agents: list[str], observation_space: Any, action_space: Any) -> Role:
    try:
        inputs = spaces.flatdim(without_mask(observation_space))
    except (ValueError, NotImplementedError) as error:
        raise BadInput(
            f"A {name} sees {observation_space}, which has no fixed size. Wrap the game so that it has one."
        ) from error
    sizes, low, high = [], [], []
    for part in _parts(action_space):
        if isinstance(part, spaces.Box):
            low += part.low.ravel().tolist()
            high += part.high.ravel().tolist()
        elif isinstance(part, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            sizes += _sizes(part).ravel().tolist()
        else:
            raise BadInput(
                f"A {name} acts in {part}, which policies cannot sample. Use Discrete, MultiDiscrete, "
                "MultiBinary or Box spaces, alone or in a Dict or Tuple."
            )
    return Role(
        name, agents, inputs, tuple(sizes), np.array(low), np.array(high), observation_space, action_space
    )


def has_mask(space: Any) -> bool:
    return isinstance(space, spaces.Dict) and MASK in space.spaces and len(space.spaces) > 1


def without_mask(space: Any) -> Any:
    if has_mask(space):
        return spaces.Dict([(key, part) for key, part in space.spaces.items() if key != MASK])
    return space


def to_action(role: Role, row: np.ndarray) -> Any:
    """As the environment takes it."""
    choices = len(role.sizes)
    return _build(role.action_space, iter(row[:choices].tolist()), iter(row[choices:].tolist()))


def _build(space: Any, choices: Iterator[float], values: Iterator[float]) -> Any:
    if isinstance(space, spaces.Discrete):
        return int(next(choices)) + int(space.start)
    if isinstance(space, spaces.Dict):
        return {key: _build(part, choices, values) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_build(part, choices, values) for part in space.spaces)
    source = values if isinstance(space, spaces.Box) else choices
    taken = np.fromiter(source, np.float64, int(np.prod(space.shape))).reshape(space.shape)
    if isinstance(space, spaces.Box):
        rounded = taken if space.dtype.kind == "f" else taken.round()
        return rounded.clip(space.low, space.high).astype(space.dtype)
    return (taken + getattr(space, "start", 0)).astype(space.dtype)


def _parts(space: Any) -> Iterator[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces:
            yield from _parts(part)
    else:
        yield space


def _sizes(space: Any) -> np.ndarray:
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, 2)
    return np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)
