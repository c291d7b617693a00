"""From what the user asked to a moderation job, with every refusal made before any work."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from farm.cache import Cache
from farm.domains.moderation.dataset import Dataset, data_files, identify, map_arrays, open_checked
from farm.domains.moderation.env import observation_space
from farm.domains.moderation.index import load_index
from farm.domains.moderation.job import Moderation
from farm.domains.moderation.rules import ACTIONS, LANGUAGES, language_list
from farm.domains.moderation.runner import THRESHOLD, ReplaySetup
from farm.domains.moderation.synthetic import MARKER
from farm.errors import BadInput
from farm.helper import Helper
from farm.inputs.user_code import shipped_files
from farm.policies.artifact import PolicyArtifact
from farm.policies.checkpoints import FoundPolicy, find_policies
from farm.policies.sources import prepare_policy
from farm.seeds import check_seed
from farm.spaces import Space
from farm.work import FileRef

_MOST_NAMED = 5
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Request:
    policy: str
    data: Path
    episodes: int | None = None
    seed: int = 42
    languages: str | Sequence[str] = LANGUAGES
    normalize: str | None = None
    imports: Sequence[str] = ()
    ship: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.episodes is not None and self.episodes < 1:
            raise BadInput(f"--episodes must be 1 or more, not {self.episodes:,}.")
        check_seed(self.seed)


def plan_moderation(request: Request, helper: Helper) -> Moderation:
    languages = language_list(request.languages)
    files = data_files(request.data)
    found = None if request.policy == THRESHOLD else find_one_policy(request.policy, request.normalize)
    width = map_arrays(files)[0].shape[1]
    # On new files, hashing, indexing and loading the policy take a second or more each.
    arrays = _meanwhile(lambda: {key: identify(files[key]) for key in ("embeddings", "scores")})
    episodes = identify(files["episodes"])
    index = _meanwhile(lambda: load_index(episodes))
    policy = prepare_policy(found, helper, request.imports) if found else None
    if policy:
        check_fit(policy, files["embeddings"], width, languages)
    data = open_checked(files, index.result())
    warnings = [f"{policy.name}: {warning}" for warning in policy.warnings] if policy else []
    return Moderation(
        setup=ReplaySetup(
            policy=policy, languages=languages, contents=data.contents, imports=[*request.imports]
        ),
        data={"episodes": episodes, **arrays.result()},
        synthetic=(request.data / MARKER).is_file(),
        threads=len(data.ends),
        messages=len(data.rows),
        seed=request.seed,
        drawn=_draw(len(data.ends), request),
        code=policy.code if policy else {},
        shipped=shipped_files(request.ship),
        warnings=[*warnings, *_data_warnings(data, files["episodes"], languages if policy else None)],
    )


def _draw(total: int, request: Request) -> FileRef | None:
    if request.episodes is None:
        return None
    drawn = np.random.default_rng(request.seed).choice(total, min(request.episodes, total), replace=False)
    return Cache("moderation-threads").keep(drawn.astype("<i8").tobytes(), ".threads")


def _data_warnings(data: Dataset, path: Path, languages: list[str] | None) -> Iterator[str]:
    named: list[str] = []
    empty = 0
    for threads in data.empty_threads():
        named += data.ids(threads[: _MOST_NAMED - len(named)])
        empty += len(threads)
    if empty:
        yield f"Empty threads in {path} are skipped: {_listed(named, empty)}."
    if languages and (unlisted := [name for name in data.contents.languages if name not in languages]):
        yield (
            f"The policy sees no language in messages marked {_listed(unlisted, len(unlisted))}, which "
            "--languages does not list."
        )


def _listed(names: list[str], total: int) -> str:
    more = f" and {total - _MOST_NAMED:,} more" if total > _MOST_NAMED else ""
    return ", ".join(repr(name[:40]) for name in names[:_MOST_NAMED]) + more


def _meanwhile(work: Callable[[], _Value]) -> Future[_Value]:
    """Unlike an executor's thread, this one does not hold up a refusal or an interrupt."""
    future: Future[_Value] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def find_one_policy(path: str, normalize: str | None) -> FoundPolicy:
    first, *others = find_policies([path], normalize=normalize)
    if others:
        raise BadInput(
            f"{path} holds {len(others) + 1} policies. Name one, such as {first.path}, or rank them with "
            "`farm compare --env farm/Moderation-v0`."
        )
    return first


def check_fit(policy: PolicyArtifact, embeddings: Path, width: int, languages: Sequence[str]) -> None:
    name = policy.name
    seen, actions = policy.observations, policy.actions
    if not (seen and actions and policy.uses_masks):
        raise BadInput(
            f"{name} is a {policy.algorithm} policy, which takes no masks. Give a MaskablePPO one."
        )
    if (actions.kind, actions.sizes, actions.starts) != ("Discrete", (len(ACTIONS),), (0,)):
        raise BadInput(
            f"{name} chooses from {actions}, not from {', '.join(ACTIONS)}. Give a moderation policy."
        )
    given = Space.of(observation_space(width, len(languages)))
    its_width, its_languages = (
        max(1, math.prod(seen.parts.get(key, seen).shape)) for key in ("message_embedding", "language_id")
    )
    if _shapes(seen) != _shapes(Space.of(observation_space(its_width, its_languages))):
        raise BadInput(f"{name} observes {seen}, and the simulator gives {given}. Give a moderation policy.")
    if its_width != width:
        raise BadInput(
            f"{embeddings} is {width} wide in every thread, and {name} takes embeddings {its_width} wide. "
            "Use data from the encoder that it was trained with."
        )
    if its_languages != len(languages):
        raise BadInput(
            f"{name} was trained on {its_languages} languages, and the list has {len(languages)}: "
            f"{','.join(languages)}. Give its own, in order, with --languages."
        )


def _shapes(space: Space) -> dict[str, str]:
    return {key: str(part) for key, part in space.parts.items()}
