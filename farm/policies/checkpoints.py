"""From the paths that a user gives to the models that they stand for."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from farm.errors import BadInput, did_you_mean
from farm.files import expand_home, walk_folders
from farm.inputs.experiments import grouped, run_folder
from farm.policies import demo
from farm.policies.artifact import FoundPolicy, ModelFile, NotAModel, TrainingConfig
from farm.policies.formats import FORMATS
from farm.policies.formats.loader import loadable_file, may_hold_weights
from farm.policies.names import Label, distinct_names
from farm.policies.objects import FOLDER_MARKERS
from farm.policies.vec_normalize import choose_statistics
from farm.policies.zoo.config import ZooRun, read_run, settings_folder

CHECKPOINTS = ("final", "best", "all")
_LOADER = "loader"


@dataclass(frozen=True)
class _Pick:
    format: str
    model: ModelFile
    run: ZooRun | None
    warnings: tuple[str, ...] = ()
    name: str = ""
    """If it was not given by its path."""


def find_policies(
    paths: Sequence[str],
    checkpoints: str | None = None,
    normalize: str | None = None,
    loader: str | None = None,
) -> list[FoundPolicy]:
    """The models in the order given, and those of one folder in order of training steps."""
    return [found for group in find_groups(paths, checkpoints, normalize, loader) for found in group]


def find_groups(
    paths: Sequence[str],
    checkpoints: str | None,
    normalize: str | None,
    loader: str | None,
    only_unread: bool = False,
) -> list[list[FoundPolicy]]:
    """The same, with a list for each path.

    The loader serves the paths that farm cannot read. If there are none, it serves all unless `only_unread`.
    """
    if checkpoints not in (None, *CHECKPOINTS):
        raise BadInput(f"--checkpoints must be final, best or all, not {checkpoints!r}.")
    texts = [os.fspath(path) for path in paths]
    loaded = _unreadable(texts, checkpoints) if loader else []
    if loader and not loaded and not only_unread:
        loaded = texts
    groups = [_usable(_expand(text, checkpoints, text in loaded), normalize) for text in texts]
    picks = [pick for group in groups for pick in group]
    several = len({pick.model.path for pick in picks if pick.model.is_final}) > 1
    names = iter(distinct_names(_labels(picks)))

    def found(pick: _Pick) -> FoundPolicy:
        return FoundPolicy(
            next(names),
            pick.format,
            pick.model.path,
            loader=loader if loader and pick.format == _LOADER else "",
            statistics=choose_statistics(pick.model, pick.run, normalize, several),
            training=pick.run.training if pick.run else TrainingConfig(),
            training_seed=pick.run.seed if pick.run else None,
            training_steps=pick.model.steps if pick.model.is_numbered else None,
            warnings=pick.warnings,
        )

    return [[found(pick) for pick in group] for group in groups]


def _unreadable(texts: list[str], checkpoints: str | None) -> list[str]:
    unread = []
    for text in texts:
        try:
            _expand(text, checkpoints, by_loader=False)
        except BadInput:
            unread.append(text)
    return unread


def _expand(text: str, checkpoints: str | None, by_loader: bool) -> list[_Pick]:
    if not text.strip():
        raise BadInput("The policy's path is empty. Give a policy's file or a folder of them.")
    if demo.is_demo(text):
        return [replace(pick, name=text) for pick in _expand(str(demo.FILE), checkpoints, by_loader)]
    try:
        path = expand_home(text)
        if path.is_dir() and (picks := _pick_from_tree(path.resolve(), checkpoints, by_loader)):
            return picks
        for file in (path, Path(f"{path}.zip")):
            if os.path.isfile(file):  # noqa: PTH113  (Path.is_file raises for a name that is too long.)
                real = _real_file(file)
                format_name, model = (_LOADER, loadable_file(real)) if by_loader else _identify(real, FORMATS)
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
    return BadInput(
        f"There is no SB3 model in {path}, and no ONNX, TorchScript, torch.export or CleanRL file. Give the "
        "folder or the file that training wrote. Other checkpoints need --loader module:function."
    )


def _real_file(path: Path) -> Path:
    """A link is followed to the model's own folder, but not into the Hub cache's nameless blobs."""
    target = path.resolve()
    return target if target.suffix.lower() == ".zip" else path.parent.resolve() / path.name


def _zoo_run(folder: Path) -> ZooRun | None:
    settings = settings_folder(folder)
    return read_run(settings) if settings else None


def _pick_from_tree(root: Path, checkpoints: str | None, by_loader: bool) -> list[_Pick]:
    folders: dict[Path, dict[ModelFile, str]] = {}
    for folder, models in _loadable_folders(root) if by_loader else _folders_of_models(root):
        folders.setdefault(folder, {}).update(models)
    picks: list[_Pick] = []
    passed_over = []
    for folder, models in folders.items():
        chosen = _choose(list(models), checkpoints)
        run = _zoo_run(folder)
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


def _loadable_folders(root: Path) -> Iterator[tuple[Path, dict[ModelFile, str]]]:
    """The same for a loader. A checkpoint that is a folder counts as a model of the folder above."""
    checkpoints: list[Path] = []
    for folder, files in walk_folders(root):
        if checkpoints and folder.is_relative_to(checkpoints[-1]):
            continue
        if markers := [name for name in files if name in FOLDER_MARKERS]:
            checkpoints.append(folder)
            yield folder.parent, {loadable_file(folder.resolve() / markers[0]): _LOADER}
        elif paths := [folder.resolve() / name for name in files if may_hold_weights(folder / name)]:
            yield folder, dict.fromkeys(map(loadable_file, paths), _LOADER)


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


def _labels(picks: list[_Pick]) -> list[Label]:
    """Files that differ only in their suffix, as two exports of one policy do, keep it."""
    stems = Counter((model.path.parent, model.stem) for model in {pick.model for pick in picks})
    return [_label(pick, keeps_suffix=stems[pick.model.path.parent, pick.model.stem] > 1) for pick in picks]


def _label(pick: _Pick, keeps_suffix: bool) -> Label:
    """`ppo/CartPole-v1_1` for a Zoo run, with the file added for its other models. Otherwise the file."""
    if pick.name:
        return Label((pick.name,), 1)
    model, run = pick.model, pick.run
    if keeps_suffix:
        model = replace(model, stem=model.path.name)
    *above, folder = model.path.parent.parts
    if not run or run.settings == model.path.parent:
        return Label((*above, folder, model.stem), 1)
    if run.algorithm and above[-1:] != [run.algorithm]:
        above.append(run.algorithm)
    shown = 2 if run.algorithm else 1
    if model.stem == run.settings.name:
        return Label((*above, folder), shown)
    return Label((*above, folder, model.stem), shown + 1)
