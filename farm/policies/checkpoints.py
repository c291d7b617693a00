"""From the paths that a user gives to the models that they stand for."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from farm.errors import BadInput, did_you_mean
from farm.files import expand_home, walk_folders
from farm.inputs.experiments import grouped, run_folder
from farm.policies.artifact import FoundPolicy, ModelFile, TrainingConfig
from farm.policies.formats import FORMATS, NotAModel
from farm.policies.names import Label, distinct_names
from farm.policies.vec_normalize import choose_statistics
from farm.policies.zoo.config import ZooRun, read_run, settings_folder

CHECKPOINTS = ("final", "best", "all")


@dataclass(frozen=True)
class _Pick:
    format: str
    model: ModelFile
    run: ZooRun | None
    warnings: tuple[str, ...] = ()


def find_policies(
    paths: Sequence[str], checkpoints: str | None = None, normalize: str | None = None
) -> list[FoundPolicy]:
    """The models in the order given, and those of one folder in order of training steps."""
    if checkpoints not in (None, *CHECKPOINTS):
        raise BadInput(f"--checkpoints must be final, best or all, not {checkpoints!r}.")
    picks = [pick for path in paths for pick in _usable(_expand(os.fspath(path), checkpoints), normalize)]
    several = len({pick.model.path for pick in picks if pick.model.is_final}) > 1
    return [
        FoundPolicy(
            name,
            pick.format,
            pick.model.path,
            statistics=choose_statistics(pick.model, pick.run, normalize, several),
            training=pick.run.training if pick.run else TrainingConfig(),
            training_seed=pick.run.seed if pick.run else None,
            warnings=pick.warnings,
        )
        for name, pick in zip(distinct_names([_label(pick) for pick in picks]), picks, strict=True)
    ]


def _expand(text: str, checkpoints: str | None) -> list[_Pick]:
    if not text.strip():
        raise BadInput("The policy's path is empty. Give an SB3 zip or a folder of them.")
    try:
        path = expand_home(text)
        zipped = Path(f"{path}.zip")
        if path.is_dir() and (picks := _pick_from_tree(path.resolve(), checkpoints)):
            return picks
        for file in (path, zipped):
            if file.is_file():
                format_name, model = _identify(_real_file(file), FORMATS)
                return [_Pick(format_name, model, _zoo_run(model.path.parent))]
        raise _nothing_at(path, checkpoints)
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename or text}: {error.strerror}. Check the path.") from error


def _usable(picks: list[_Pick], normalize: str | None) -> list[_Pick]:
    """EvalCallback and model.save() keep no statistics, which must not bar the checkpoints that have them."""
    if normalize is not None or not any(pick.model.checkpoint for pick in picks):
        return picks
    usable, lacking = [], []
    for pick in picks:
        try:
            choose_statistics(pick.model, pick.run, None)
            usable.append(pick)
        except BadInput:
            if pick.model.checkpoint:
                raise
            lacking.append(str(pick.model.path))
    if lacking:
        warning = f"These models beside it have no VecNormalize file, and are left out: {', '.join(lacking)}."
        usable[0] = replace(usable[0], warnings=(*usable[0].warnings, warning))
    return usable


def _nothing_at(path: Path, checkpoints: str | None) -> BadInput:
    if not path.is_dir():
        nearby = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = did_you_mean(path.name, nearby) or " Give an SB3 zip, an RL Zoo folder or a folder of them."
        return BadInput(f"There is no policy at {path}.{hint}")
    if (path / "policy.pth").is_file():
        return BadInput(f"{path} is an unpacked model. Give the zip itself.")
    if checkpoints == "best":
        return BadInput(f"There is no best_model.zip in {path}. Use --checkpoints final or all.")
    return BadInput(f"There is no SB3 model in {path}. Give the folder or the zip that training wrote.")


def _real_file(path: Path) -> Path:
    """A link is followed to the model's own folder, but not into the Hub cache's nameless blobs."""
    target = path.resolve()
    return target if target.suffix.lower() == ".zip" else path.parent.resolve() / path.name


def _zoo_run(folder: Path) -> ZooRun | None:
    settings = settings_folder(folder)
    return read_run(settings) if settings else None


def _pick_from_tree(root: Path, checkpoints: str | None) -> list[_Pick]:
    picks: list[_Pick] = []
    passed_over = []
    for folder, models in _folders_of_models(root):
        run = _zoo_run(folder)
        chosen = _choose(list(models), checkpoints)
        picks += [_Pick(models[model], model, run) for model in chosen]
        if run and not chosen:
            passed_over.append(str(folder.relative_to(root)))
    if checkpoints == "final":
        picks = _last_of_each_run(picks)
    if picks and passed_over:
        warning = f"These runs have no best_model.zip and are left out: {', '.join(passed_over)}."
        picks[0] = replace(picks[0], warnings=(warning,))
    return picks


def _last_of_each_run(picks: list[_Pick]) -> list[_Pick]:
    """A folder such as `checkpoints` offers its last model only for a run that has no final one."""
    kept = []
    for run in grouped(picks, lambda pick: run_folder(pick.model.path.parent)).values():
        finals = [pick for pick in run if pick.model.is_final]
        kept += finals or [max(run, key=lambda pick: (not pick.model.is_best, pick.model.steps))]
    return kept


def _folders_of_models(root: Path) -> Iterator[tuple[Path, dict[ModelFile, str]]]:
    """Each folder's models, with their formats. A damaged one is an error, since it may be the one meant."""
    for folder, files in walk_folders(root):
        models = {}
        for name in files:
            if formats := [each for each in FORMATS if FORMATS[each].may_hold(folder / name)]:
                with contextlib.suppress(NotAModel):
                    format_name, model = _identify(folder.resolve() / name, formats)
                    models[model] = format_name
        if models:
            yield folder, models


def _identify(path: Path, formats: Iterable[str]) -> tuple[str, ModelFile]:
    refusal = NotAModel(f"{path} holds no policy that farm can read.")
    for name in formats:
        try:
            if model := FORMATS[name].identify(path):
                return name, model
        except NotAModel as error:
            refusal = error
    raise refusal


def _choose(models: list[ModelFile], checkpoints: str | None) -> list[ModelFile]:
    by_steps = sorted(models, key=lambda model: (model.steps, model.is_final))
    finals = [model for model in models if model.is_final]
    match checkpoints:
        case "all":
            return by_steps
        case "best":
            return [model for model in models if model.is_best]
        case "final":
            return finals or by_steps[-1:]
    return finals or by_steps


def _label(pick: _Pick) -> Label:
    """`ppo/CartPole-v1_1` for a Zoo run, with the file added for its other models. Otherwise the file."""
    model, run = pick.model, pick.run
    *above, folder = model.path.parent.parts
    if not run or run.settings == model.path.parent:
        return Label((*above, folder, model.stem), 1)
    if run.algorithm and above[-1:] != [run.algorithm]:
        above.append(run.algorithm)
    shown = 2 if run.algorithm else 1
    if model.stem == run.settings.name:
        return Label((*above, folder), shown)
    return Label((*above, folder, model.stem), shown + 1)
