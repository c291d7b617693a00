"""A game as plain data, which the collector can store and send, and what playing it at random shows."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Protocol

import msgspec
import numpy as np
from msgspec import Meta

from farm.errors import BadInput, describe_failure
from farm.games.interface import MOST_STEPS, Game, Role, View
from farm.games.pettingzoo import PettingZooGame
from farm.helper import Helper
from farm.inputs.references import import_module, is_reference, resolve_reference
from farm.inputs.user_code import imported_modules, own_code
from farm.work import FileRef

BUILT_IN = {"economy": "farm.domains.economy.settings:EconomySettings"}
"""The `BuiltInGame` of each domain. It is named and not imported, so the engine needs none of them."""

_MOST_BATCH_INPUTS = 2**28
_PATIENCE_SECONDS = 600


class BuiltInGame(Protocol):
    """The settings of a game that comes with farm, as a msgspec struct."""

    game: str
    """The `module:name` that makes a `Game` of them."""
    sections: tuple[str, ...]
    train_keys: tuple[str, ...]
    """What is its own in hparams.yaml: at the top, and under `train`."""
    batch_size: int
    """The learner's default."""

    def from_hparams(
        self, given: Mapping[str, Any], source: str, grids: Path | None, strict: bool
    ) -> tuple["BuiltInGame", list[str]]:
        """A static method. It also gives a warning for each setting that is not used."""
        ...

    def to_hparams(self) -> tuple[dict[str, dict[str, Any]], bytes]:
        """The sections, and the pickled action grids."""
        ...

    def info(self) -> "GameInfo": ...


class GameSpec(msgspec.Struct, frozen=True, kw_only=True):
    """How to make a game."""

    economy: Any = None
    """A `BuiltInGame`, or None."""
    reference: str = ""
    """Without an economy, a PettingZoo environment's id, or the `module:callable` that makes it."""
    arguments: str = "{}"
    """As YAML, since JSON would turn their numeric keys into text."""
    imports: list[str] = []

    def __post_init__(self) -> None:
        if isinstance(self.economy, dict):
            settings = msgspec.convert(self.economy, resolve_reference(BUILT_IN["economy"]))
            msgspec.structs.force_setattr(self, "economy", settings)

    @property
    def name(self) -> str:
        return self.reference or "the economy"


class Training(msgspec.Struct, frozen=True, kw_only=True):
    """The learner's settings, which hparams.yaml has under `train`."""

    batch_size: Annotated[int, Meta(ge=1, le=65_536)] = 32
    lr: Annotated[float, Meta(gt=0, le=1)] = 0.001
    gamma: Annotated[float, Meta(ge=0, le=1)] = 0.9999
    entropy: Annotated[float, Meta(ge=0, le=100)] = 0.01


class GameInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What making the game, and playing it at random, showed."""

    agents: dict[str, list[str]]
    """By type."""
    steps: int
    """In one game."""
    inputs: int
    """The numbers that all agents together see in one game."""
    reproducible: bool = True
    packages: list[str] = []
    """What a host must be able to import."""
    code: dict[str, FileRef] = {}
    """The user's own modules, by path relative to their import root."""


def make_game(spec: GameSpec) -> Game:
    for module in spec.imports:
        import_module(module)
    if spec.economy:
        return resolve_reference(spec.economy.game)(spec.economy)
    return PettingZooGame(spec.reference, spec.arguments)


def inspect_game(spec: GameSpec, helper: Helper) -> GameInfo:
    """Tries the game before any training. The user's code runs in the helper."""
    if spec.economy:
        return spec.economy.info()
    return helper.call(f"{__name__}:try_game", spec, timeout=_PATIENCE_SECONDS)


def require_room(facts: GameInfo, training: Training) -> None:
    if training.batch_size * facts.inputs > _MOST_BATCH_INPUTS:
        most = _MOST_BATCH_INPUTS // facts.inputs
        raise BadInput(
            f"The observations of {training.batch_size:,} games are over the limit of 1 GB for a batch. "
            + (f"Set train.batch_size to {most} or less." if most else "Make the game smaller.")
        )


def seeding_warnings(spec: GameSpec, facts: GameInfo) -> list[str]:
    if facts.reproducible:
        return []
    return [
        f"{spec.name} played differently on the same seed and actions, so results will vary from run to run. "
        "Let reset(seed) seed all of its randomness, and clear all of its state."
    ]


def try_game(spec: GameSpec) -> GameInfo:
    """In the helper."""
    game = make_game(spec)
    try:
        first, other, again = (_play_at_random(game, seed) for seed in (0, 2, 0))
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(
            f"{spec.name} failed under random legal actions: {describe_failure(error).splitlines()[-1]}. "
            "Fix it until pettingzoo.test.api_test or parallel_api_test passes."
        ) from error
    finally:
        game.close()
    steps = max(first[0], other[0])
    code = own_code(imported_modules())
    modules = [*spec.imports, *filter(is_reference, [spec.reference])]
    homes = {name.replace(":", ".").partition(".")[0] for name in modules}
    return GameInfo(
        agents={name: role.agents for name, role in game.roles.items()},
        steps=steps,
        inputs=steps * sum(role.inputs * len(role.agents) for role in game.roles.values()),
        reproducible=first == again,
        packages=sorted({"pettingzoo", *homes} - {Path(path).parts[0].removesuffix(".py") for path in code}),
        code=code,
    )


def _play_at_random(game: Game, seed: int) -> tuple[int, bytes]:
    """Its steps, and a digest of all that it showed."""
    rng = np.random.default_rng(seed)
    digest = hashlib.sha256()
    steps = 0
    views = game.reset(np.arange(seed, seed + 2))
    while any(view.acting.any() for view in views.values()):
        if steps == MOST_STEPS:
            raise BadInput(f"The game did not end in {MOST_STEPS:,} steps. Give it a limit in game_args.")
        for view in views.values():
            digest.update(view.observations.tobytes())
        views, rewards = game.step({name: _at_random(game.roles[name], views[name], rng) for name in views})
        for each in rewards.values():
            digest.update(each.tobytes())
        steps += 1
    if not steps:
        raise ValueError("`agents` is empty after reset")
    return steps, digest.digest()


def _at_random(role: Role, view: View, rng: np.random.Generator) -> np.ndarray:
    scores = rng.random((*view.acting.shape, sum(role.sizes))) + (0 if view.masks is None else view.masks)
    parts = np.split(scores, np.cumsum(role.sizes, dtype=int), axis=2)[:-1]
    values = rng.normal(size=(*view.acting.shape, len(role.low)))
    return np.concatenate([*(part.argmax(axis=2, keepdims=True) for part in parts), values], axis=2)
