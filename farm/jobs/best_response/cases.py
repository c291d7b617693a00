"""What a best-response run tests. A case is one agent type at one checkpoint of a rollout folder."""

import itertools
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from farm.errors import BadInput, did_you_mean
from farm.games.folder import HPARAMS, MODELS, find_policy, policy_name, read_hparams, saved_tags
from farm.games.spec import GameInfo, GameSpec, Training, inspect_game, require_room, seeding_warnings
from farm.games.training import TrainingHistory, blobs
from farm.helper import Helper
from farm.inputs.yaml_files import convert_section
from farm.policies.checkpoints import find_policies
from farm.policies.sources import prepare_policy
from farm.seeds import HELD_OUT, episode_seeds
from farm.store.folder import RunFolder
from farm.work import FileRef

ALL, ONE = "all", "one"
MOST_GAMES = 10**6
_LEAST_GAMES, _SCORED_STEPS = 200, 10_000
_MOST_BLOCKS, _LEAST_BLOCK = 16, 96
MOST_REPEATS = 1000
SCORES = ("return_before", "moves_before", "return_after", "moves_after")
"""For each held-out game: the deviators' total reward, and how many moves they made."""


class CheckpointSetup(msgspec.Struct, frozen=True):
    """Shared by all trials of one checkpoint."""

    game: GameSpec
    training: Training
    policies: dict[str, str]
    """Each type's file, as the user knows it."""


class Trial(msgspec.Struct, frozen=True):
    agent_type: str
    deviator: int | None
    """Its place among the agents of its type. None is all of them."""
    seed: int

    def training_seeds(self, update: int, games: int) -> np.ndarray:
        return episode_seeds(self.seed, update * games, (update + 1) * games)

    def held_out_seeds(self, start: int, stop: int) -> np.ndarray:
        return episode_seeds(self.seed, HELD_OUT + start, HELD_OUT + stop)


@dataclass(frozen=True, kw_only=True)
class BestResponseRequest:
    folder: Path
    episodes: int
    experiment: bool = False
    agent_types: Sequence[str] = (ALL,)
    tags: Sequence[str] = ("0", "latest")
    deviator: str = ALL
    repeats: int = 1
    checkpoint_model: int = 100
    eval_games: int | None = None
    lr: float | None = None
    batch_size: int | None = None
    seed: int = 0
    imports: Sequence[str] = ()
    ship: Sequence[Path] = ()


class RolloutFolder(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    """Its path as it was typed."""
    path: str
    game: GameSpec
    training: Training
    facts: GameInfo
    deviators: dict[str, int | None]
    """The types to test, each with the place of its one deviator, or None for all."""
    checkpoints: dict[str, dict[str, FileRef]]
    """By tag, then by type."""
    eval_games: int
    statistics: dict[str, dict[str, FileRef]] = {}
    """The VecNormalize files of those checkpoints that have one."""

    def files(self, tag: str) -> dict[str, FileRef]:
        """What a worker reads to play a checkpoint."""
        statistics = self.statistics.get(tag, {})
        return self.checkpoints[tag] | {statistics_key(name): file for name, file in statistics.items()}


def statistics_key(agent_type: str) -> str:
    return f"{agent_type}/statistics"


@dataclass(frozen=True, eq=False)
class Case:
    number: int
    """Of its rollout."""
    rollout: RolloutFolder
    agent_type: str
    tag: str

    @property
    def peers(self) -> list[str]:
        return self.rollout.facts.agents[self.agent_type]

    @property
    def deviators(self) -> list[str]:
        place = self.rollout.deviators[self.agent_type]
        return self.peers if place is None else [self.peers[place]]


@dataclass(frozen=True, eq=False)
class Repeat:
    case: Case
    index: int
    run_seed: int
    episodes: int

    @property
    def trial(self) -> Trial:
        case = self.case
        seed = self.run_seed * MOST_REPEATS + self.index
        return Trial(case.agent_type, case.rollout.deviators[case.agent_type], seed)

    @property
    def chain_name(self) -> str:
        return f"rollout/{self.case.number}/{self.case.agent_type}/{self.case.tag}/{self.index}"

    @property
    def scoring_name(self) -> str:
        """A run that grows is scored anew."""
        return f"{self.chain_name}/scored-after-{self.episodes}"

    def blocks(self) -> np.ndarray:
        """The first held-out game of each, and the one after its last."""
        games = self.case.rollout.eval_games
        count = min(_MOST_BLOCKS, max(1, games // _LEAST_BLOCK))
        return np.array(list(itertools.pairwise(games * block // count for block in range(count + 1))))

    def learner_file(self, run: Path, update: int) -> Path:
        case = self.case
        suffix = Path(case.rollout.checkpoints[case.tag][case.agent_type].path).suffix
        folder = run / "learners" / Path(case.rollout.path).name / f"from_{case.tag}" / f"repeat_{self.index}"
        return folder / policy_name(case.agent_type, update, suffix)

    def scores(self, run: RunFolder) -> np.ndarray | None:
        """A row of `SCORES` for each held-out game, once all of them are played."""
        table = run.results.read(self.scoring_name, 0, len(self.blocks()))
        if not table.succeeded().all():
            return None
        return np.frombuffer(b"".join(blobs(table.columns, "scores")), "<f8").reshape(-1, len(SCORES))

    def failure(self, run: RunFolder, history: TrainingHistory) -> str:
        return history.failure or next(
            iter(run.results.failures(self.scoring_name, 0, _MOST_BLOCKS).values()), ""
        )


def plan_rollouts(request: BestResponseRequest, helper: Helper) -> tuple[list[RolloutFolder], list[str]]:
    """Those that have a checkpoint to test, and warnings."""
    warnings: list[str] = []
    inspected: dict[bytes, GameInfo] = {}

    def facts_of(game: GameSpec) -> GameInfo:
        if (key := msgspec.msgpack.encode(game)) not in inspected:
            inspected[key] = inspect_game(game, helper)
        return inspected[key]

    rollouts = [_plan(folder, request, facts_of, helper, warnings) for folder in _folders(request, warnings)]
    if not any(rollout.checkpoints for rollout in rollouts):
        folder = Path(rollouts[0].name)
        tags = saved_tags(folder)
        expected = ", ".join(policy_name(name, "<tag>", ".pt") for name in rollouts[0].facts.agents)
        raise BadInput(
            f"There is nothing to test: no checkpoint of {', '.join(request.tags)} has all policies. "
            f"{folder / MODELS} needs {expected} (or .zip)"
            + (f", as {HPARAMS} names no game and so means the economy" if rollouts[0].game.economy else "")
            + (
                f". Its tags are {', '.join(tags[-20:])}: choose with --ep-strs."
                if tags
                else ", and has none."
            )
        )
    return [rollout for rollout in rollouts if rollout.checkpoints], list(dict.fromkeys(warnings))


def _folders(request: BestResponseRequest, warnings: list[str]) -> list[Path]:
    if not request.experiment or not request.folder.is_dir():
        return [request.folder]
    folders = sorted(path for path in request.folder.glob("[!.]*") if path.is_dir())
    rollouts = [folder for folder in folders if (folder / HPARAMS).is_file()]
    if not rollouts:
        is_one = (request.folder / HPARAMS).is_file()
        remedy = "It is one itself: drop --experiment-dir." if is_one else "Give the folder that holds them."
        raise BadInput(f"No subfolder of {request.folder} is a rollout, with an {HPARAMS}. {remedy}")
    warnings += [
        f"{each} is not a rollout (no {HPARAMS}), so it is skipped."
        for each in folders
        if each not in rollouts
    ]
    return rollouts


def _plan(
    folder: Path,
    request: BestResponseRequest,
    facts_of: Callable[[GameSpec], GameInfo],
    helper: Helper,
    warnings: list[str],
) -> RolloutFolder:
    hparams = read_hparams(folder, request.imports)
    game = hparams.game
    training = _training(hparams.training, request)
    own_module = _offer_own_module(folder, game)
    facts = facts_of(game)
    require_room(facts, training)
    if own_module and FileRef.of(own_module).sha256 not in {file.sha256 for file in facts.code.values()}:
        raise BadInput(
            f"{own_module} differs from the module of that name that Python finds first. Rename one "
            "of them, or test this rollout on its own."
        )
    deviators = _deviators(folder, facts, request)
    warnings += hparams.warnings + seeding_warnings(game, facts)
    checkpoints = _checkpoints(folder, facts, request.tags, warnings)
    if files := [(name, path) for paths in checkpoints.values() for name, path in paths.items()]:
        code = helper.call("farm.games.play:check_policies", game, files)
        facts = msgspec.structs.replace(facts, code=facts.code | code)
    statistics = {
        tag: {name: file for name, path in paths.items() if (file := _statistics(path, helper, warnings))}
        for tag, paths in checkpoints.items()
    }
    return RolloutFolder(
        name=str(folder),
        path=os.path.normpath(folder.absolute()),
        game=game,
        training=training,
        facts=facts,
        deviators=deviators,
        checkpoints={
            tag: {name: FileRef.of(path) for name, path in paths.items()}
            for tag, paths in checkpoints.items()
        },
        statistics=statistics,
        eval_games=request.eval_games or max(_LEAST_GAMES, _SCORED_STEPS // facts.steps),
    )


def _statistics(path: Path, helper: Helper, warnings: list[str]) -> FileRef | None:
    """The VecNormalize file that `farm eval` would apply."""
    if path.suffix != ".zip":
        return None
    try:
        (found,) = find_policies([str(path)])
    except BadInput:
        warnings.append(
            f"{path} was trained behind VecNormalize, and here it sees raw observations. If those were "
            f"normalised, save the statistics beside it as {path.stem}_vecnormalize.pkl."
        )
        return None
    if not found.statistics.path:
        return None
    policy = prepare_policy(found, helper)
    warnings += [f"{path}: {text}" for text in policy.warnings]
    return policy.statistics


def _training(saved: Training, request: BestResponseRequest) -> Training:
    given = msgspec.to_builtins(saved)
    del given["entropy"]  # A bonus that kept self-play exploring would only weaken a best response.
    flags = {"lr": request.lr, "batch_size": request.batch_size}
    given |= {key: flag for key, flag in flags.items() if flag is not None}
    return convert_section(given, Training, "The flags")


def _offer_own_module(folder: Path, game: GameSpec) -> Path | None:
    """The game's module may lie beside hparams.yaml."""
    module = game.reference.partition(":")[0].replace(".", "/")
    for path in (folder / f"{module}.py", folder / module / "__init__.py"):
        if module and path.is_file():
            sys.path.append(str(folder.absolute()))
            return path
    return None


def _deviators(folder: Path, facts: GameInfo, request: BestResponseRequest) -> dict[str, int | None]:
    known = facts.agents
    if unknown := [name for name in request.agent_types if name != ALL and name not in known]:
        raise BadInput(
            f"The game of {folder} has no agent type {unknown[0]!r}.{did_you_mean(unknown[0], known)} "
            f"Its types are {', '.join(known)}."
        )
    types = [name for name in known if ALL in request.agent_types or name in request.agent_types]
    if request.deviator in (ALL, ONE):
        return dict.fromkeys(types, None if request.deviator == ALL else 0)
    for name in types:
        if request.deviator in known[name]:
            return {name: known[name].index(request.deviator)}
    raise BadInput(
        f"--deviator must be all, one, or the id of an agent to test such as {known[types[0]][-1]}, not "
        f"{request.deviator!r}."
    )


def _checkpoints(
    folder: Path, facts: GameInfo, tags: Sequence[str], warnings: list[str]
) -> dict[str, dict[str, Path]]:
    whole = {}
    for tag in dict.fromkeys(tags):
        paths = {name: path for name in facts.agents if (path := find_policy(folder, name, tag))}
        if missing := [policy_name(name, tag, ".pt") for name in facts.agents if name not in paths]:
            warnings.append(
                f"Checkpoint {tag} is skipped: {folder / MODELS} has no {', '.join(missing)} (or .zip)."
            )
        else:
            whole[tag] = paths
    return whole
