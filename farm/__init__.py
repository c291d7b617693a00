"""Fast, reproducible evaluation of reinforcement-learning policies."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from farm.aliases import FormerModules

if TYPE_CHECKING:
    from farm.api.callback import EvalCallback
    from farm.api.evaluation import Farm, evaluate, load, sweep
    from farm.api.sb3_evaluation import evaluate_policy
    from farm.envs.slots import ArrayEnv
    from farm.errors import BadInput, FarmError, RunStopped

__all__ = [
    "ArrayEnv",
    "BadInput",
    "EvalCallback",
    "Farm",
    "FarmError",
    "RunStopped",
    "evaluate",
    "evaluate_policy",
    "load",
    "sweep",
]

sys.meta_path.append(FormerModules())

# Imported on first use, since every worker and every command imports this package.
_HOMES = {
    "ArrayEnv": "farm.envs.slots",
    "BadInput": "farm.errors",
    "EvalCallback": "farm.api.callback",
    "Farm": "farm.api.evaluation",
    "FarmError": "farm.errors",
    "RunStopped": "farm.errors",
    "evaluate": "farm.api.evaluation",
    "evaluate_policy": "farm.api.sb3_evaluation",
    "load": "farm.api.evaluation",
    "sweep": "farm.api.evaluation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'farm' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
