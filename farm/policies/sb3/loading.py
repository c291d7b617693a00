"""Loads the policy of an SB3 zip, whichever version of SB3, Gym and Python saved it."""

import base64
import contextlib
import functools
import io
import pickle
import re
import sys
import types
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from unittest import mock

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from farm.errors import BadInput
from farm.inputs.references import import_module
from farm.policies.sb3 import archive

_EVERYWHERE = {"cloudpickle", "farm", "gymnasium", "numpy", "sb3_contrib", "stable_baselines3", "torch"}
_FUNCTION_BUILDERS = ("_builtin_type", "_make_function", "_make_skel_func")


class ForeignCode(Exception):
    """The pickle holds bytecode of another Python, which could crash this one."""


class _FreshGenerator(np.random.Generator):
    """Takes the place of a space's generator, whose pickled form changes between NumPy versions."""

    def __init__(self, *_: Any) -> None:
        super().__init__(np.random.PCG64(0))

    def __setstate__(self, state: Any) -> None:
        pass

    @classmethod
    def _generator_ctor(cls, *_: Any) -> "_FreshGenerator":
        """Gym 0.22 to 0.25 reach their generator through this name."""
        return cls()


class _GymMultiDiscrete(spaces.MultiDiscrete):
    """Gymnasium reads every other space of an early Gym, but looks for this one's shape too soon."""

    def __setstate__(self, state: Any) -> None:
        self.__class__ = spaces.MultiDiscrete  # type: ignore[assignment]
        spaces.MultiDiscrete.__init__(self, state["nvec"], state["dtype"])


class ModuleRecorder(pickle.Unpickler):
    """Collects in `modules` the top-level modules that a host with farm may still lack."""

    def __init__(self, file: IO[bytes], modules: set[str], same_python: bool, **options: Any) -> None:
        super().__init__(file, **options)
        self._modules = modules
        self._same_python = same_python

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle") and name in _FUNCTION_BUILDERS and not self._same_python:
            raise ForeignCode
        if module.startswith("cloudpickle") and name == "subimport":
            return self._import
        if module not in ("__builtin__", "copy_reg"):
            self._import(module)
        return super().find_class(module, name)

    def _import(self, module: str) -> Any:
        package = module.partition(".")[0]
        if package not in _EVERYWHERE and package not in sys.stdlib_module_names:
            self._modules.add(package)
        return import_module(module)


class FieldUnpickler(ModuleRecorder):
    """For one field of a zip's description."""

    def __init__(
        self, file: IO[bytes], modules: set[str], same_python: bool, is_unneeded: Callable[[str], bool]
    ) -> None:
        super().__init__(file, modules, same_python)
        self._is_unneeded = is_unneeded

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy.random") or module == "gym.utils.seeding":
            return _FreshGenerator
        if self._is_unneeded(f"{module}.{name}"):
            return object
        if module.startswith("gym.spaces"):
            return _GymMultiDiscrete if name == "MultiDiscrete" else getattr(spaces, name)
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


Weights = dict[str, torch.Tensor]

_SHARED = "mlp_extractor.shared_net."
_NOT_FOR_ACTING = re.compile(r"critic|_target\.|value_net\.|^vf_features_extractor\.")


def modernise(arguments: dict[str, Any], weights: Weights) -> tuple[dict[str, Any], Weights]:
    arguments = {
        key: value
        for key, value in arguments.items()
        if key not in ("device", "optimizer_class", "optimizer_kwargs")
        and (key, value) != ("sde_net_arch", None)
    }
    weights = {key.replace("_orig_mod.", ""): value for key, value in weights.items()}  # torch.compile
    layers = arguments.get("net_arch")
    if isinstance(layers, list | tuple):
        if any(key.startswith(_SHARED) for key in weights):
            arguments["net_arch"], weights = _unshare(list(layers), weights)
        elif layers and isinstance(layers[0], dict):
            arguments["net_arch"] = layers[0]
    return arguments, weights


def _unshare(layers: list[Any], weights: Weights) -> tuple[dict[str, list[int]], Weights]:
    """Before SB3 1.8, leading layers served both the actor and the critic. Now each gets a copy."""
    shared = [size for size in layers if not isinstance(size, dict)]
    own = next((each for each in layers if isinstance(each, dict)), {})
    moved = {}
    for key, value in weights.items():
        if key.startswith(_SHARED):
            for branch in ("policy_net", "value_net"):
                moved[key.replace("shared_net", branch)] = value
        elif found := re.fullmatch(r"(mlp_extractor\.(?:policy|value)_net)\.(\d+)\.(.+)", key):
            moved[f"{found[1]}.{int(found[2]) + 2 * len(shared)}.{found[3]}"] = value
        else:
            moved[key] = value
    return {branch: [*shared, *own.get(branch, [])] for branch in ("pi", "vf")}, moved


def load_weights(policy: nn.Module, weights: Weights, stock: bool) -> list[str]:
    """Returns the names that do not match and may bear on actions. Critics have had many layouts."""
    wanted = policy.state_dict()
    weights = dict(weights)
    for key in wanted.keys() - weights.keys():
        # SB3 1.7 gave the shared extractor two more names, and put a linear ARS policy in a Sequential.
        if (older := re.sub(r"^(pi|vf)_(?=features_extractor\.)", "", key)) in weights:
            weights[key] = weights[older]
        elif (older := key.replace("action_net.0.", "action_net.")) in weights:
            weights[key] = weights.pop(older)
    fitting = {key: value for key, value in weights.items() if key in wanted and _fits(value, wanted[key])}
    policy.load_state_dict(fitting, strict=False)
    odd = (wanted.keys() | weights.keys()) - fitting.keys()
    return sorted(key for key in odd if not (stock and _NOT_FOR_ACTING.search(key)))


def _fits(saved: Any, wanted: Any) -> bool:
    if nn.parameter.is_lazy(wanted) or not isinstance(wanted, torch.Tensor):
        return True
    return bool(saved.shape == wanted.shape)


SYSTEM = "system_info.txt"


@dataclass(frozen=True)
class LoadedModel:
    policy: BasePolicy
    """On the CPU, in evaluation mode."""
    data: dict[str, Any]
    """The algorithm's attributes. Those that are not plain JSON are still pickled."""
    exploration_rate: float
    modules: list[str]
    """The user's or third parties' top-level modules that it took."""


def is_stock(thing: Any) -> bool:
    return getattr(thing, "__module__", "").partition(".")[0] in ("stable_baselines3", "sb3_contrib")


def load_model(content: bytes, shown: Path) -> LoadedModel:
    with archive.open_model(io.BytesIO(content), shown) as file:
        data = archive.read_data(file, shown)
        live = archive.LIVE_POLICY in file.namelist()
        tensors = io.BytesIO(file.read(archive.LIVE_POLICY if live else archive.WEIGHTS))
        python = _saving_python(file)
    modules: set[str] = set()
    with explained(shown, python), warnings.catch_warnings(action="ignore"):
        field = functools.partial(_read_field, data, modules, python)
        if live:
            policy = unpickle_policy(tensors, modules, python)
        else:
            policy = _build_policy(field, data, torch.load(tensors, map_location="cpu", weights_only=True))
        exploration_rate = float(field("exploration_rate")) if "exploration_rate" in data else 0.0
    policy.set_training_mode(False)
    return LoadedModel(policy, data, exploration_rate, sorted(modules))


@contextlib.contextmanager
def explained(shown: Path, python: str) -> Iterator[None]:
    try:
        yield
    except ForeignCode:
        raise BadInput(
            f"{shown} holds a class from the training script as Python {python} bytecode, which this Python "
            f"cannot run. Use Python {python}, or move the class into a module and save the model again."
        ) from None
    except BadInput as error:
        raise BadInput(f"Cannot load {shown}. {error}") from error
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise BadInput(
            f"Cannot load {shown}: {type(error).__name__}: {cause}. If it loads where it was trained, "
            "use the same versions of its code here; if not, the file is damaged."
        ) from error


def this_python() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def _saving_python(file: zipfile.ZipFile) -> str:
    if SYSTEM not in file.namelist():
        return "3.9 or older"  # What SB3 ran on before it wrote this file.
    with file.open(SYSTEM) as system:
        found = re.search(rb"Python: (\d+\.\d+)", system.read(4096))
    return found[1].decode() if found else this_python()


def _read_field(data: dict[str, Any], modules: set[str], python: str, key: str) -> Any:
    if key not in data:
        raise BadInput(f"It was saved without its {key}. Save it again, and do not exclude that.")
    value = data[key]
    if not isinstance(value, dict) or ":serialized:" not in value:
        return value

    def is_optimizer(name: str) -> bool:
        return bool(value.get("optimizer_class") == f"<class '{name}'>")

    pickled = io.BytesIO(base64.b64decode(value[":serialized:"]))
    return FieldUnpickler(pickled, modules, python == this_python(), is_optimizer).load()


def _build_policy(field: Any, data: dict[str, Any], weights: Weights) -> BasePolicy:
    policy_class = field("policy_class")
    arguments, weights = modernise(field("policy_kwargs") or {}, weights)
    positional = [field("observation_space"), field("action_space")]
    if "n_delta" not in data:  # ARS has no learning rate.
        positional.append(lambda _: 0.0)
    if "gae_lambda" in data and not issubclass(policy_class, MaskableActorCriticPolicy):
        arguments["use_sde"] = bool(data.get("use_sde"))
    with without_training_setup():
        policy: BasePolicy = policy_class(*positional, **arguments)
    if odd := load_weights(policy, weights, is_stock(policy_class)):
        raise BadInput(
            f"Its weights do not fit the policy that it describes ({', '.join(odd[:4])}). "
            "Use the version of the policy's code that it was trained with."
        )
    return policy


@contextlib.contextmanager
def without_training_setup() -> Iterator[None]:
    """An optimiser's first parameters import torch._dynamo (seconds), and orthogonal weights are slow.

    The seed makes whatever the saved weights do not cover the same in every process.
    """

    def add_group(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> None:
        optimizer.param_groups.append({**optimizer.defaults, **group})

    with (
        mock.patch.object(torch.optim.Optimizer, "add_param_group", add_group),
        mock.patch.object(BasePolicy, "init_weights", staticmethod(lambda module, gain=1: None)),
        torch.random.fork_rng(devices=[]),
    ):
        torch.default_generator.manual_seed(0)
        yield


def unpickle_policy(pickled: io.BytesIO, modules: set[str], python: str) -> BasePolicy:
    class Unpickler(ModuleRecorder):
        def __init__(self, file: Any, **options: Any) -> None:
            super().__init__(file, modules, python == this_python(), **options)

    pickler: Any = types.SimpleNamespace(__name__="pickle", Unpickler=Unpickler)
    policy: BasePolicy = torch.load(pickled, map_location="cpu", pickle_module=pickler, weights_only=False)
    return policy
