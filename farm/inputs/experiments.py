"""The layout of an experiment: which method, training run, seed and step a saved file belongs to.

Every command asks here, so a tree of files means the same to all of them.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


_SEPARATORS = "-_. ,"
_RUN_NUMBER = re.compile(r"(?:^|[-_. ,])((seed|run|s)[-_= ]?(\d+))(?=$|[-_. ,])", re.IGNORECASE)
_CLEANRL_RUN = re.compile(r"(?P<env>.+?)__(?P<method>.+)__(?P<seed>\d+)__\d{10}")
_STEPS = re.compile(r"(\d+)_steps$|^(?:model|checkpoint|ckpt|step|iter|epoch)[-_]?(\d+)$", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
# Words for where or when a file was saved, which say nothing of what was trained.
_STAGES = "rl|models?|final|best|last|latest|checkpoints?|ckpts?|policy|agent|steps?|iter|epoch"
_STAGE_WORD = re.compile(rf"(?<![^-_. ,])({_STAGES})(?![^-_. ,])", re.IGNORECASE)
_INNER_FOLDER = re.compile(rf"{_STAGES}|best_model|evals?|logs?|tb|tensorboard|saves|weights", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    """A training run's path, split into what was trained and which repetition this is."""

    parts: tuple[str, ...]
    """Without the run's number and the environment's id."""
    number: str = ""
    """As the path has it, such as `seed3`. Empty if the path does not say that this is one of several."""
    seed: int | None = None
    above: int = 0
    """How many of the parts come before the number."""

    @classmethod
    def of(cls, path: Sequence[str], env_id: str = "") -> Self:
        parts: list[str] = []
        address = cls(())
        for part in path:
            name, number, seed = _split_number(part, env_id)
            parts += [name] if name else []
            if number:
                address = cls((), number, seed, len(parts))
        return replace(address, parts=tuple(parts))


@dataclass(frozen=True)
class Model:
    """A saved policy, with what its file says of its training."""

    path: Path
    digest: str = ""
    algorithm: str = ""
    seed: int | None = None
    steps: int | None = None
    label: str | None = None
    """The name that the user gave its method."""


@dataclass(frozen=True)
class Origin:
    """Where a saved policy stands in an experiment."""

    method: str
    run: str
    """Names the training run, as in `ppo/seed0`. It is equal for that run's models, and for no others."""
    folder: Path
    """The training run's own."""
    seed: int | None
    steps: int | None
    chosen: bool
    """Saved because it scored well, which flatters it."""
    name: str = ""
    """What to show it as."""


def run_folder(folder: Path) -> Path:
    """A training run's own folder, from one such as `checkpoints` or `eval` inside it."""
    while _INNER_FOLDER.fullmatch(folder.name):
        folder = folder.parent
    return folder


def cleanrl_environment(folder: Path) -> str:
    """CleanRL names a run `ENV__METHOD__SEED__TIME`."""
    found = _CLEANRL_RUN.fullmatch(folder.name)
    return found["env"] if found else ""


def name_methods(addresses: Sequence[Address]) -> list[str]:
    """A method is named by the first part in which the addresses differ.

    If that would give one method the same run number twice, as in `ppo/fast/seed0` and `ppo/slow/seed0`, the
    name goes on up to the number.
    """
    depth = len(os.path.commonprefix([each.parts for each in addresses]))  # noqa: RUF071 (of parts)
    alone = len({each.parts for each in addresses}) == 1
    names = [_first_difference(each, depth, alone) for each in addresses]
    places = defaultdict(set)
    for name, each in zip(names, addresses, strict=True):
        if each.number:
            places[name, each.number].add(each.parts[: each.above])
    mixed = {name for (name, _), above in places.items() if len(above) > 1}
    return [
        "/".join(each.parts[depth : each.above]) or name if name in mixed else name
        for name, each in zip(names, addresses, strict=True)
    ]


def origins(models: Sequence[Model], env_id: str) -> list[Origin]:
    """For the models of one environment."""
    folders = [run_folder(model.path.parent) for model in models]
    names = _run_names(models, folders, env_id)
    addresses = [Address.of([*each.parts, name], env_id) for each, name in zip(folders, names, strict=True)]
    methods = [model.label or method for model, method in zip(models, name_methods(addresses), strict=True)]

    def run_key(place: int) -> Hashable:
        address, seed = addresses[place], models[place].seed
        where = (address.parts[: address.above], address.number) if address.number else address
        return methods[place], where if seed is None else seed

    runs = _without_copies(grouped(range(len(models)), run_key).values(), models, methods)
    sizes = Counter(methods[run[0]] for run in runs)
    taken: Counter[str] = Counter()
    found: dict[int, Origin] = {}
    for run in runs:
        first = run[0]
        name = method = methods[first]
        seed = addresses[first].seed if models[first].seed is None else models[first].seed
        if sizes[method] > 1 or addresses[first].number:
            unnumbered = names[first] or folders[first].name if seed is None else f"seed{seed}"
            name += f"/{addresses[first].number or unnumbered}"
        taken[name] += 1
        name += f"#{taken[name]}" if taken[name] > 1 else ""
        for place in run:
            chosen = "best" in re.split(f"[{_SEPARATORS}]", models[place].path.stem.lower())
            found[place] = Origin(method, name, folders[place], seed, _steps(models[place]), chosen)
    return [found[place] for place in range(len(models))]


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """In order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _split_number(part: str, env_id: str) -> tuple[str, str, int | None]:
    """The rest of a name, the run's number in it, and the seed if that is what the number is."""
    if found := _CLEANRL_RUN.fullmatch(part):
        return found["method"], f"seed{found['seed']}", int(found["seed"])
    number, seed = "", None
    if env_id:
        # The Zoo numbers its runs as in `CartPole-v1_2`.
        if found := re.search(rf"{re.escape(env_id)}_(\d+(_[-\da-f]{{36}})?)$", part):
            number = f"run{found[1]}"
            part = part[: found.start()]
        part = part.replace(env_id, "")
    if found := _RUN_NUMBER.search(part):
        number = found[1]
        seed = None if found[2].lower() == "run" else int(found[3])
    return _RUN_NUMBER.sub("", part).strip(_SEPARATORS), number, seed


def _first_difference(address: Address, depth: int, alone: bool) -> str:
    if alone and address.above:
        return address.parts[address.above - 1]
    return address.parts[min(depth, len(address.parts) - 1)] if address.parts else ""


def _steps(model: Model) -> int | None:
    """A file that does not record them may have them in its name."""
    if model.steps is None and (found := _STEPS.search(model.path.stem)):
        return int(found[1] or found[2])
    return model.steps


def _run_names(models: Sequence[Model], folders: Sequence[Path], env_id: str) -> list[str]:
    """What each file's name says of its run. `rl_model_100_steps` and `final` say nothing."""
    names = [""] * len(models)
    alike = grouped(range(len(models)), lambda n: (folders[n], models[n].algorithm, models[n].seed))
    for places in alike.values():
        snapshots = set()
        for series in grouped(places, lambda n: _without_step(models[n].path.stem)).values():
            steps = {_steps(models[place]) for place in series}
            is_series = len(series) > 1 and len(steps - {None}) == len(series)
            for place in series:
                stem = models[place].path.stem
                if is_series or stem.endswith("_steps") or stem == "best_model":
                    stem = _without_step(stem)
                    snapshots.add(place)
                words = _STAGE_WORD.sub("", stem if stem != env_id else "")
                names[place] = re.sub(rf"([{_SEPARATORS}])\1+", r"\1", words).strip(_SEPARATORS)
        # Snapshots under a default name belong to the one other run that lies beside them.
        others = {names[place] for place in places} - {""}
        if len(others) == 1 and any(not names[place] for place in snapshots):
            for place in places:
                names[place] = ""
    return names


def _without_step(stem: str) -> str:
    number = _LAST_NUMBER.search(stem)
    if not number or any(found.end() == number.end() for found in _RUN_NUMBER.finditer(stem)):
        return stem
    return stem[: number.start()] + stem[number.end() :]


def _without_copies(
    runs: Iterable[list[int]], models: Sequence[Model], methods: Sequence[str]
) -> list[list[int]]:
    """Runs of a method that hold the same files are one."""
    copies = grouped(
        runs, lambda run: (methods[run[0]], frozenset(models[n].digest or models[n].path for n in run))
    )
    return [[place for run in alike for place in run] for alike in copies.values()]
