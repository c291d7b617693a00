"""Fast, reproducible evaluation of reinforcement-learning policies."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from farm.aliases import FormerModules

if TYPE_CHECKING:
    from farm.api.callback import EvalCallback
    from farm.api.evaluation import Farm, check, compare, evaluate, load, sweep, tournament
    from farm.api.sb3_evaluation import evaluate_policy
    from farm.domains.dice.result import RollResult
    from farm.domains.moderation.result import ModerationResult
    from farm.envs.slots import ArrayEnv
    from farm.errors import BadInput, FarmError, RunStopped
    from farm.jobs.analyze.result import AnalysisResult
    from farm.jobs.best_response.result import BestResponseResult
    from farm.jobs.check import CheckResult
    from farm.jobs.compare.result import ComparisonResult
    from farm.jobs.episodes.result import EvaluationResult, PolicyResult
    from farm.jobs.evolve.result import EvolutionResult
    from farm.jobs.job import RunResult
    from farm.jobs.record.result import RecordingResult
    from farm.jobs.selfplay.result import SelfPlayResult
    from farm.jobs.sweep.result import SweepResult
    from farm.jobs.tournament.result import TournamentResult

__version__ = "0.2.0"
__all__ = [
    "AnalysisResult",
    "ArrayEnv",
    "BadInput",
    "BestResponseResult",
    "CheckResult",
    "ComparisonResult",
    "EvalCallback",
    "EvaluationResult",
    "EvolutionResult",
    "Farm",
    "FarmError",
    "ModerationResult",
    "PolicyResult",
    "RecordingResult",
    "RollResult",
    "RunResult",
    "RunStopped",
    "SelfPlayResult",
    "SweepResult",
    "TournamentResult",
    "check",
    "compare",
    "evaluate",
    "evaluate_policy",
    "load",
    "sweep",
    "tournament",
]

sys.meta_path.append(FormerModules())

# Imported on first use, since every worker and every command imports this package.
_HOMES = {
    "AnalysisResult": "farm.jobs.analyze.result",
    "ArrayEnv": "farm.envs.slots",
    "BadInput": "farm.errors",
    "BestResponseResult": "farm.jobs.best_response.result",
    "CheckResult": "farm.jobs.check",
    "ComparisonResult": "farm.jobs.compare.result",
    "EvalCallback": "farm.api.callback",
    "EvaluationResult": "farm.jobs.episodes.result",
    "EvolutionResult": "farm.jobs.evolve.result",
    "Farm": "farm.api.evaluation",
    "FarmError": "farm.errors",
    "ModerationResult": "farm.domains.moderation.result",
    "PolicyResult": "farm.jobs.episodes.result",
    "RecordingResult": "farm.jobs.record.result",
    "RollResult": "farm.domains.dice.result",
    "RunResult": "farm.jobs.job",
    "RunStopped": "farm.errors",
    "SelfPlayResult": "farm.jobs.selfplay.result",
    "SweepResult": "farm.jobs.sweep.result",
    "TournamentResult": "farm.jobs.tournament.result",
    "check": "farm.api.evaluation",
    "compare": "farm.api.evaluation",
    "evaluate": "farm.api.evaluation",
    "evaluate_policy": "farm.api.sb3_evaluation",
    "load": "farm.api.evaluation",
    "sweep": "farm.api.evaluation",
    "tournament": "farm.api.evaluation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'farm' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
