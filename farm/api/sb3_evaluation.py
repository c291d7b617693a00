"""`farm.evaluate_policy`, which stands in for SB3's."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from farm.api.evaluation import Farm, evaluate
from farm.errors import BadInput, RunStopped
from farm.jobs.episodes.result import PolicyResult


def evaluate_policy(
    model: Any,
    env: Any,
    n_eval_episodes: int = 10,
    deterministic: bool = True,
    render: bool = False,
    callback: Any = None,
    reward_threshold: float | None = None,
    return_episode_rewards: bool = False,
    warn: bool = True,
    use_masking: bool = True,
    *,
    pool: Farm | None = None,
    **options: Any,
) -> tuple[float, float] | tuple[list[float], list[int]]:
    """The mean and standard deviation of the returns, or each episode's return and length.

    `pool` is a warm `Farm`. The options are those of `farm.evaluate`, such as `seed` and `workers`.
    No run folder is left unless `out` names one.
    """
    refuse_unsupported(render=render, callback=callback, use_masking=use_masking, options=options)
    with (
        tempfile.TemporaryDirectory(prefix="farm-") as scratch,
        warnings.catch_warnings(action=None if warn else "ignore"),
    ):
        mode = None if "stochastic" in options else deterministic
        options = {"out": Path(scratch, "run"), **options, "episodes": n_eval_episodes, "deterministic": mode}
        result = pool.evaluate(model, env, **options) if pool else evaluate(model, env, **options)
    if len(result) != 1:
        raise BadInput(
            f"evaluate_policy takes one model, and {model} holds {len(result)}. Use farm.evaluate."
        )
    returns = scored_returns(result[0])
    mean = float(returns.mean())
    if reward_threshold is not None and not mean > reward_threshold:
        # Callers of SB3's function catch this type.
        raise AssertionError(
            f"The mean return, {mean:.2f}, is not above the threshold, {reward_threshold:.2f}."
        )
    if return_episode_rewards:
        return returns.tolist(), result.lengths.tolist()
    return mean, float(returns.std())


def refuse_unsupported(
    *, render: bool, use_masking: bool, options: dict[str, Any], callback: Any = None
) -> None:
    if render:
        raise BadInput("Workers cannot render. Keep the run with out=DIR, then use `farm replay --video`.")
    if callback is not None:
        raise BadInput(
            "Steps happen in other processes, so a callback cannot see them. "
            "To record values of info, use farm.evaluate(..., metrics=[KEY])."
        )
    if not use_masking:
        raise BadInput("A MaskablePPO model always runs with its masks. Leave use_masking out.")
    for name in options.keys() & {"episodes", "precision"}:
        raise BadInput(f"The number of episodes is n_eval_episodes. For {name}=, use farm.evaluate.")


def scored_returns(result: PolicyResult) -> np.ndarray:
    """SB3's results have no place for a failed episode, and leaving it out would flatter the policy."""
    if result.unscored:
        episode = min(result.rows.failures)
        raise RunStopped(
            f"{result.unscored} of {len(result.returns)} episodes failed. Mend the cause, or score them with "
            f"failed_return=X. The first had seed {result.seeds[episode]}:\n{result.rows.failures[episode]}"
        )
    return result.returns
