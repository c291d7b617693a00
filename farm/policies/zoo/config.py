"""A training run's settings, from a Zoo folder or a Hub download of one."""

import ast
import importlib.machinery
import importlib.util
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from farm.errors import BadInput, did_you_mean
from farm.inputs.numbers import whole_number
from farm.inputs.text import read_text
from farm.inputs.wrappers import WrapperSpec
from farm.inputs.yaml_files import MOST_DEPTH, Loader, read_yaml, require_plain
from farm.policies.artifact import TrainingConfig
from farm.process.python import search_path

MOST_CHARACTERS = 10_000
_PYTHON_TAG = "tag:yaml.org,2002:python/"


@dataclass(frozen=True)
class Code:
    """A value that only running code would give. It is an error only where it is needed."""

    text: str

    def __repr__(self) -> str:
        return self.text


class _ZooLoader(Loader):
    def construct_python(self, tag: str, node: yaml.Node) -> Any:
        if tag.startswith("name:"):
            return tag.removeprefix("name:")
        if isinstance(node, yaml.SequenceNode):
            if tag == "tuple":
                return self.construct_sequence(node, deep=True)
            if tag == "object/apply:collections.OrderedDict":
                return _mapping_of(*self.construct_sequence(node, deep=True))
        return Code(f"!!python/{tag}")


_ZooLoader.add_multi_constructor(_PYTHON_TAG, _ZooLoader.construct_python)


def _mapping_of(pairs: Any = ()) -> dict[Any, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("a key is given twice")
    return mapping


def read_mapping(path: Path) -> dict[str, Any]:
    mapping = read_yaml(path, _ZooLoader)
    if not isinstance(mapping, dict) or not all(isinstance(key, str) for key in mapping):
        raise BadInput(f"{path} does not hold names and values, as the Zoo writes it. Restore the file.")
    return mapping


def parse_expression(text: str) -> Any:
    """The value of Python literals and `dict(...)` calls, with `Code` in place of anything else."""
    if len(text) > MOST_CHARACTERS:
        return Code(text[:80])
    try:
        with warnings.catch_warnings(action="ignore"):
            return _value(ast.parse(text.strip(), mode="eval").body, MOST_DEPTH)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Code(text[:80])


def _value(node: ast.expr, depth: int) -> Any:
    if depth == 0:
        raise RecursionError
    match node:
        case ast.Constant(value=None | int() | float() | str() as value):
            return value
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant(value=int() | float() as number)):
            return -number if isinstance(sign, ast.USub) else +number
        case ast.List(items) | ast.Tuple(items):
            return [_value(item, depth - 1) for item in items]
        case ast.Call(ast.Name("dict"), [], keywords) if all(keyword.arg for keyword in keywords):
            return _mapping_of([(keyword.arg, _value(keyword.value, depth - 1)) for keyword in keywords])
        case ast.Dict(keys, values):
            names = [key.value for key in keys if isinstance(key, ast.Constant)]
            if len(names) == len(values):
                return dict(zip(names, (_value(item, depth - 1) for item in values), strict=True))
    return Code(ast.unparse(node))


_OUR_ENVS = "farm.policies.zoo.envs"
_RENAMED_PACKAGES = {
    "gym_minigrid": "minigrid",
    "pybullet_envs": "pybullet_envs_gymnasium",
}
_RENAMED_MODULES = {
    r"(utils|rl_zoo3?)\.wrappers": "rl_zoo3.wrappers",
    r"gym(nasium)?\.wrappers(\.\w+)?": "gymnasium.wrappers",
    r"gym_minigrid\.wrappers": "minigrid.wrappers",
}
_MOVED_WRAPPERS = {
    "rl_zoo3.wrappers:TimeFeatureWrapper": "sb3_contrib.common.wrappers:TimeFeatureWrapper",
    "rl_zoo3.wrappers:DoneOnSuccessWrapper": "rl_zoo3.wrappers:TruncatedOnSuccessWrapper",
    "rl_zoo3.wrappers:MaskVelocityWrapper": f"{_OUR_ENVS}:HideVelocity",
    "rl_zoo3.wrappers:FrameSkip": f"{_OUR_ENVS}:RepeatAction",
    "rl_zoo3.wrappers:HistoryWrapper": f"{_OUR_ENVS}:History",
    "rl_zoo3.wrappers:YAMLCompatResizeObservation": f"{_OUR_ENVS}:resize",
    "gymnasium.wrappers:ResizeObservation": f"{_OUR_ENVS}:resize",
    "gymnasium.wrappers:GrayScaleObservation": "gymnasium.wrappers:GrayscaleObservation",
    "gymnasium.wrappers:FrameStack": "gymnasium.wrappers:FrameStackObservation",
}
_RENAMED_ARGUMENTS = {"gymnasium.wrappers:FrameStack": {"num_stack": "stack_size"}}

# The Zoo imports these by itself, so args.yml does not list them.
_ATARI = r"^ALE/|(NoFrameskip|Deterministic)-v\d$"
_REGISTERED_BY = {
    _ATARI: "ale_py",
    r"^(MiniGrid|BabyAI)-": "minigrid",
    r"NoVel-v\d$": _OUR_ENVS,
    r"BulletEnv-v\d$": "pybullet_envs_gymnasium",
    r"^Panda[A-Z]\w+-v\d$": "panda_gym",
    r"^Fetch(Reach|Push|Slide|PickAndPlace)": "gymnasium_robotics",
    r"^(parking|highway|highway-fast|merge|roundabout)-v\d$": "highway_env",
}


def current_wrapper(name: str, arguments: dict[str, Any], where: str) -> WrapperSpec:
    module, _, attribute = name.replace(":", ".").rpartition(".")
    if not all(part.isidentifier() for part in (*module.split("."), attribute)):
        raise BadInput(f"{where}: {name!r} names no wrapper. Write it as package.module.Class.")
    module = next((new for old, new in _RENAMED_MODULES.items() if re.fullmatch(old, module)), module)
    written = f"{module}:{attribute}"
    reference = _MOVED_WRAPPERS.get(written, written)
    package = re.split(r"[.:]", reference)[0]
    if not _is_installed(package):
        raise BadInput(
            f"{where}: the wrapper {name} needs the package {package!r}, which is not installed. "
            "Install it, or run farm from the folder that holds it."
        )
    renamed = _RENAMED_ARGUMENTS.get(written, {})
    return WrapperSpec(reference, {renamed.get(key, key): value for key, value in arguments.items()})


def registering_modules(env_id: str, listed: list[str]) -> list[str]:
    listed = [_RENAMED_PACKAGES.get(module, module) for module in listed]
    implied = [module for pattern, module in _REGISTERED_BY.items() if re.search(pattern, env_id)]
    if listed:
        # The run's own packages may be what registers an id that only looks familiar.
        implied = [module for module in implied if _is_installed(module.partition(".")[0])]
    return list(dict.fromkeys([*implied, *listed]))


def is_sampled(env_id: str, wrappers: list[WrapperSpec]) -> bool:
    """The Zoo publishes Atari, MiniGrid and BabyAI scores for sampled actions."""
    atari = re.search(_ATARI, env_id) or any(each.reference.endswith(":AtariWrapper") for each in wrappers)
    return bool(atari) or "MiniGrid" in env_id or "BabyAI" in env_id


def _is_installed(package: str) -> bool:
    try:
        found = importlib.util.find_spec(package)
    except ValueError:
        return True
    return bool(found or importlib.machinery.PathFinder.find_spec(package, search_path()))


_HONOURED = ("env_wrapper", "vec_env_wrapper", "normalize", "frame_stack", "env_kwargs")
_HARMLESS = ("normalize_advantage",)
_ABOUT_THE_ENVIRONMENT = re.compile(r"wrapper|normali[sz]|stack|env_?kwargs", re.IGNORECASE)
_ONLY_LOGS = ("VecMonitor", "VecCheckNan", "VecVideoRecorder")


@dataclass(frozen=True)
class ZooRun:
    settings: Path
    """The folder of config.yml."""
    algorithm: str
    training: TrainingConfig
    normalizes_observations: bool | None
    """None if the settings name no VecNormalize at all."""
    seed: int | None


def settings_folder(folder: Path) -> Path | None:
    """Where the Zoo's settings are for the models in `folder`, if the Zoo trained them."""
    if _holds_settings(folder):
        return folder
    inner = sorted({file.parent for name in ("args.yml", "config.yml") for file in folder.glob(f"*/{name}")})
    # An inner folder with models of its own is a Hub download.
    inner = [each for each in inner if _holds_settings(each) and not any(each.glob("*.zip"))]
    if len(inner) > 1:
        names = ", ".join(each.name for each in inner)
        raise BadInput(f"{folder} holds the settings of several runs: {names}. Keep one run in a folder.")
    return inner[0] if inner else None


def _holds_settings(folder: Path) -> bool:
    """Other tools write files of the same names."""
    args, config = folder / "args.yml", folder / "config.yml"
    if args.is_file() and config.is_file() and folder.with_name(f"{folder.name}.zip").is_file():
        return True
    if args.is_file() and all(re.search(rf"\b{key}\b", read_text(args)) for key in ("algo", "gym_packages")):
        return True
    return config.is_file() and "collections.OrderedDict" in (text := read_text(config)) and "policy" in text


def read_run(settings: Path) -> ZooRun:
    config_file, args_file = settings / "config.yml", settings / "args.yml"
    if not config_file.is_file():
        raise BadInput(
            f"{config_file} is missing, so the agent's wrappers and normalisation are unknown. "
            "Restore it, or copy the zip out of this folder and give them as flags."
        )
    config = read_mapping(config_file)
    args = read_mapping(args_file) if args_file.is_file() else {}
    _refuse_unhonoured(config, config_file)
    env_id, packages = args.get("env"), args.get("gym_packages") or []
    if not isinstance(env_id, str | None):
        raise BadInput(f"{args_file}: env must be an environment id, not {env_id!r}.")
    if not isinstance(packages, list) or not all(isinstance(package, str) for package in packages):
        raise BadInput(f"{args_file}: gym_packages must be a list of modules, not {packages!r}.")
    wrappers = _wrappers(config.get("env_wrapper"), f"{config_file}: env_wrapper")
    vec_wrappers = _wrappers(config.get("vec_env_wrapper"), f"{config_file}: vec_env_wrapper")
    if any(each.reference.endswith(":VecNormalize") for each in vec_wrappers):
        raise BadInput(
            f"{config_file}: as a vec_env_wrapper, VecNormalize would start from blank statistics. "
            "Remove it there, and write normalize: true."
        )
    training = TrainingConfig(
        env_id=env_id,
        env_args=env_args(settings, config, args),
        imports=registering_modules(env_id or "", packages),
        wrappers=wrappers,
        vec_wrappers=_without_logs(vec_wrappers, is_wrapped=bool(wrappers)),
        frame_stack=_frame_stack(config.get("frame_stack"), f"{config_file}: frame_stack"),
        deterministic=not is_sampled(env_id or "", wrappers),
    )
    normalizes = _normalizes_observations(config.get("normalize"), f"{config_file}: normalize")
    seed = args.get("seed")
    known_seed = seed if type(seed) is int and seed >= 0 else None
    return ZooRun(settings, str(args.get("algo") or ""), training, normalizes, known_seed)


def _without_logs(vec_wrappers: list[WrapperSpec], *, is_wrapped: bool) -> list[WrapperSpec]:
    """A VecMonitor stays, with no file, if it lies outside something that may change rewards."""
    kept: list[WrapperSpec] = []
    for wrapper in vec_wrappers:
        module, _, name = wrapper.reference.partition(":")
        if not (module.startswith("stable_baselines3.") and name in _ONLY_LOGS):
            kept.append(wrapper)
        elif name == "VecMonitor" and (is_wrapped or kept):
            kept.append(WrapperSpec(wrapper.reference))
    return kept


def _refuse_unhonoured(config: dict[str, Any], file: Path) -> None:
    """Other keys are the algorithm's own, and their effect is in the weights."""
    for key in config:
        if _ABOUT_THE_ENVIRONMENT.search(key) and key not in _HONOURED + _HARMLESS:
            raise BadInput(
                f"{file}: farm does not support {key!r}, which seems to change what the agent sees."
                f"{did_you_mean(key, _HONOURED) or ' Remove it if it does not.'}"
            )


def env_args(settings: Path, config: dict[str, Any], args: dict[str, Any]) -> dict[str, Any]:
    file, value = settings / "args.yml", args.get("env_kwargs")
    if value is None and (uploaded := settings / "env_kwargs.yml").is_file():
        # The upload adds a render mode for its video.
        kept = {key: each for key, each in read_mapping(uploaded).items() if key != "render_mode"}
        file, value = uploaded, kept or None
    if value is None:
        file, value = settings / "config.yml", config.get("env_kwargs")
    arguments = _arguments(value, f"{file}: env_kwargs")
    return {key: each for key, each in arguments.items() if (key, each) != ("render_mode", "human")}


def _arguments(value: Any, where: str) -> dict[str, Any]:
    arguments = parse_expression(value) if isinstance(value, str) else value
    require_plain(arguments, where)
    if not isinstance(arguments, dict | None):
        raise BadInput(f"{where} must be names with values, not {value!r}.")
    return arguments or {}


def _wrappers(value: Any, where: str) -> list[WrapperSpec]:
    if value is None:
        return []
    wrappers = []
    for entry in value if isinstance(value, list) else [value]:
        if isinstance(entry, str):
            entry = {entry: None}
        if not isinstance(entry, dict) or len(entry) != 1:
            raise BadInput(
                f"{where}: {entry!r} is not one wrapper with its arguments. Check the indentation."
            )
        [(name, arguments)] = entry.items()
        wrappers.append(current_wrapper(str(name), _arguments(arguments, where), where))
    return wrappers


def _frame_stack(value: Any, where: str) -> int:
    frames = 1 if value is None else whole_number(value, where)
    if frames < 0:
        raise BadInput(f"{where} must not be negative.")
    return max(frames, 1)


def _normalizes_observations(value: Any, where: str) -> bool | None:
    options = parse_expression(value) if isinstance(value, str) else value
    if options is None or options is False:
        return None
    wanted = options.get("norm_obs", True) if isinstance(options, dict) else options
    if not isinstance(wanted, int | None):
        raise BadInput(f"{where} must be true, false or like dict(norm_obs=True), not {value!r}.")
    return bool(wanted)
