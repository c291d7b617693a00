"""A rollout folder: hparams.yaml, the economy's action grids, and the saved policies."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml

from farm.errors import BadInput, did_you_mean
from farm.games.spec import BUILT_IN, BuiltInGame, GameSpec, Training
from farm.inputs.references import is_reference, resolve_reference
from farm.inputs.yaml_files import Loader, convert_section, read_yaml, section_of

HPARAMS, GRIDS, MODELS = "hparams.yaml", "action_arrays.pickle", "saved_models"
LATEST = "latest"


@dataclass(frozen=True)
class Hparams:
    game: GameSpec
    training: Training
    warnings: list[str]
    """A sentence for each setting that is not used."""


class _Dumper(yaml.SafeDumper):
    """Quotes text such as "1e3", which our loader would take for a number."""

    yaml_implicit_resolvers = Loader.yaml_implicit_resolvers


def read_hparams(folder: Path, imports: Sequence[str] = ()) -> Hparams:
    path = folder / HPARAMS
    if not path.is_file():
        cause = f"it has no {HPARAMS}" if folder.is_dir() else "there is no such folder"
        holds_rollouts = folder.is_dir() and any(folder.glob(f"*/{HPARAMS}"))
        remedy = (
            "Its subfolders are: add --experiment-dir."
            if holds_rollouts
            else f"Give a folder that holds {HPARAMS} and {MODELS}/, such as `farm selfplay` writes."
        )
        raise BadInput(f"{folder} is not a rollout folder: {cause}. {remedy}")
    given = read_yaml(path)
    if not isinstance(given, dict | None):
        raise BadInput(f"{path} must hold `key: value` lines, such as `game: module:callable`.")
    return parse_hparams(given or {}, str(path), imports, folder / GRIDS)


def parse_hparams(
    given: Mapping[str, Any],
    source: str,
    imports: Sequence[str],
    grids: Path | None = None,
    strict: bool = False,
) -> Hparams:
    """Other trainers keep settings of their own here. Unless `strict`, only those like ours are warned of."""
    economy: BuiltInGame = resolve_reference(BUILT_IN["economy"])
    train = section_of(given, "train", source)
    reference = given.get("game")
    warnings = _strays(given, ["game", "game_args", *economy.sections], f"{source}: ", strict)
    warnings += _strays(
        train, [*Training.__struct_fields__, *economy.train_keys], f"{source}: train.", strict
    )
    arguments = section_of(given, "game_args", source)
    if reference is None:
        if arguments:
            raise BadInput(f"{source} has game_args and no game. Add `game: module:callable`.")
        settings, unused = economy.from_hparams(given, source, grids, strict)
        game = GameSpec(economy=settings, imports=list(imports))
        warnings += unused
        train = {"batch_size": economy.batch_size} | train
    elif isinstance(reference, str) and (is_reference(reference.strip()) or "/" in reference):
        game = GameSpec(reference=reference.strip(), arguments=_as_yaml(arguments), imports=list(imports))
        unused = [name for name in ("agents", "world", "choices") if given.get(name)]
        warnings += [f"{source}: {name} is for the economy; this game takes game_args." for name in unused]
    else:
        raise BadInput(
            f"{source}: game must be module:callable, or a PettingZoo id such as classic/rps_v2, not "
            f"{reference!r}. For the economy, leave it out."
        )
    if strict and warnings:
        raise BadInput(" ".join(warnings))
    return Hparams(game, convert_section(train, Training, f"{source}, train"), warnings)


def hparams_files(game: GameSpec, training: Training) -> dict[str, bytes]:
    """What `read_hparams` reads back, by file name."""
    train = msgspec.to_builtins(training)
    if not game.economy:
        given = {"game": game.reference, "game_args": yaml.safe_load(game.arguments), "train": train}
        return {HPARAMS: _as_yaml(given).encode()}
    sections, grids = game.economy.to_hparams()
    sections["train"] = train | sections["train"]
    return {HPARAMS: _as_yaml(sections).encode(), GRIDS: grids}


def policy_name(agent_type: str, tag: object, suffix: str) -> str:
    return f"{agent_type}_policy_{tag}{suffix}"


def find_policy(folder: Path, agent_type: str, tag: str) -> Path | None:
    paths = (folder / MODELS / policy_name(agent_type, tag, suffix) for suffix in (".pt", ".zip"))
    found = [path for path in paths if path.is_file()]
    if len(found) > 1:
        raise BadInput(f"Both {found[0]} and {found[1].name} are there. Move away the one that is not meant.")
    return found[0] if found else None


def saved_tags(folder: Path) -> list[str]:
    names = (re.fullmatch(r".+_policy_(.+)\.(pt|zip)", path.name) for path in (folder / MODELS).glob("*"))
    return sorted({name[1] for name in names if name}, key=lambda tag: (not tag.isdigit(), len(tag), tag))


def _strays(given: Mapping[Any, Any], known: Sequence[str], where: str, strict: bool) -> list[str]:
    hints = {key: did_you_mean(str(key), known) for key in given if key not in known}
    return [f"{where}{key} is not a setting.{hint}" for key, hint in hints.items() if hint or strict]


def _as_yaml(values: Mapping[str, Any]) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
