"""`farm.evaluate_policy`, which stands in for SB3's."""

import inspect
import itertools
import tempfile
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from farm.api.evaluation import Farm, evaluate
from farm.api.live_envs import is_live, moves_channels
from farm.cluster.options import FARM_OPTIONS
from farm.errors import BadInput, RunStopped
from farm.jobs.episodes.result import EvaluationResult, PolicyResult
from farm.report.progress import Display

_NO_RENDERING = "Workers cannot render. Keep the run with out=DIR, then use `farm replay --video`."
_NO_CALLBACK = (
    "Steps happen in other processes, so a callback cannot see them. "
    "To record values of info, use metrics=[KEY] with farm.evaluate or farm.EvalCallback."
)
_ALWAYS_MASKED = "On workers, a MaskablePPO model always has its masks. Leave use_masking out."
_NO_MONITOR = (
    "Evaluation environment is not wrapped with a ``Monitor`` wrapper. Other wrappers may then change "
    "the episode lengths and rewards that are reported. Consider wrapping it first with ``Monitor``."
)


class Quiet(Display):
    """Leaves the warnings in the result."""

    def warn(self, text: str) -> None: ...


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
    refuse_other_counts(options)
    obstacle = obstacle_to_workers(render=render, has_callback=callback is not None, use_masking=use_masking)
    if not obstacle:
        copied, obstacle = snapshot_of(env, model)
    if obstacle:
        require_sb3_can_stand_in(obstacle, env, options)
        arguments = {"deterministic": deterministic, "render": render, "callback": callback, "warn": warn}
        if warn:
            warnings.warn(f"SB3 plays these episodes itself, in this process. {obstacle}", stacklevel=2)
        returns, lengths = play_in_sb3(model, env, n_eval_episodes, use_masking, **arguments)
    else:
        mode = None if "stochastic" in options else deterministic
        result = _play(model, copied, pool, {**options, "episodes": n_eval_episodes, "deterministic": mode})
        returns = scored_returns(result[0]).tolist()
        lengths = result.lengths.tolist()
        tell_monitor(env, returns, lengths)
        grave, mild = sorted_warnings(result)
        if not options.get("progress"):
            grave += _borrowed_statistics(model, copied, options)
            for text in [*grave, *mild, *missing_monitor(env)] if warn else grave:
                warnings.warn(text, stacklevel=2)
    mean: Any = np.mean(returns)
    deviation: Any = np.std(returns)
    if reward_threshold is not None and not mean > reward_threshold:
        # Callers of SB3's function catch this type.
        raise AssertionError(f"Mean reward below threshold: {mean:.2f} < {reward_threshold:.2f}")
    if return_episode_rewards:
        return returns, lengths
    return mean, deviation


def _play(model: Any, env: Any, pool: Farm | None, options: dict[str, Any]) -> EvaluationResult:
    with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
        options = {"out": Path(scratch, "run"), **options, "progress": options.get("progress") or Quiet()}
        result = pool.evaluate(model, env, **options) if pool else evaluate(model, env, **options)
    if len(result) != 1:
        raise BadInput(
            f"evaluate_policy takes one model, and {model} holds {len(result)}. Use farm.evaluate."
        )
    return result


def refuse_other_counts(options: Mapping[str, Any]) -> None:
    for name in options.keys() & {"episodes", "precision"}:
        raise BadInput(f"The number of episodes is n_eval_episodes. For {name}=, use farm.evaluate.")


def obstacle_to_workers(*, render: bool, has_callback: bool, use_masking: bool) -> str | None:
    """Why these arguments of SB3's cannot be honoured in other processes."""
    if render:
        return _NO_RENDERING
    if has_callback:
        return _NO_CALLBACK
    return None if use_masking else _ALWAYS_MASKED


def snapshot_of(env: Any, model: Any) -> tuple[Any, str | None]:
    """What workers are to play, or else why the environment cannot be copied."""
    if not (is_live(env) or callable(env)):
        return env, None
    from farm.envs.copies import CannotCopy, FrozenFactory
    from farm.envs.snapshots import EnvSnapshot

    if is_live(env) and any(map(_draws, _members(env))):
        return None, _NO_RENDERING
    try:
        return EnvSnapshot.of(env, for_sb3=moves_channels(model)) if is_live(env) else FrozenFactory(
            env
        ), None
    except CannotCopy as error:
        return None, str(error)


def _members(env: Any) -> list[Any]:
    """A VecEnv's environments, as far as they are in this process."""
    from farm.envs.layers import vec_layers

    *_, base = vec_layers(env)
    return list(getattr(base, "envs", ())) if hasattr(base, "num_envs") else [env]


def _draws(env: Any) -> bool:
    """Whether playing it shows a window or records a video."""
    from gymnasium.wrappers import RecordVideo

    from farm.envs.layers import layers

    is_shown = getattr(env, "render_mode", None) == "human"
    return is_shown or any(isinstance(layer, RecordVideo) for layer in layers(env))


def tell_monitor(env: Any, returns: Sequence[float], lengths: Sequence[int]) -> None:
    """Adds the episodes to the history and the file of the caller's outermost Monitor, as SB3's would be."""
    if not is_live(env):
        return
    from farm.envs.layers import MONITOR, VEC_MONITOR, is_a, layers, vec_layers

    monitors = [layer for layer in vec_layers(env) if is_a(layer, VEC_MONITOR)][:1]
    for member in [] if monitors else reversed(_members(env)):
        monitors += [layer for layer in layers(member) if is_a(layer, MONITOR)][:1]
    for monitor, total, length in zip(itertools.cycle(monitors), returns, lengths, strict=False):
        seconds = time.time() - monitor.t_start
        if is_a(monitor, MONITOR):
            monitor.episode_returns.append(total)
            monitor.episode_lengths.append(length)
            monitor.episode_times.append(seconds)
            monitor.total_steps += length
        if monitor.results_writer:
            monitor.results_writer.write_row({"r": round(total, 6), "l": length, "t": round(seconds, 6)})


def require_sb3_can_stand_in(obstacle: str, env: Any, options: Mapping[str, Any]) -> None:
    """SB3 can play whatever a script written for it passes, but nothing that is farm's own."""
    if not (is_live(env) and hasattr(env, "unwrapped")) or options.keys() - set(FARM_OPTIONS):
        raise BadInput(obstacle)


def play_in_sb3(
    model: Any, env: Any, episodes: int, use_masking: bool, **arguments: Any
) -> tuple[list[float], list[int]]:
    """The returns and lengths from SB3's own function, or sb3-contrib's for a model that takes masks."""
    play: Any
    if "action_masks" in inspect.signature(model.predict).parameters:
        from sb3_contrib.common.maskable.evaluation import evaluate_policy as play

        arguments["use_masking"] = use_masking
    else:
        from stable_baselines3.common.evaluation import evaluate_policy as play
    return play(model, env, episodes, return_episode_rewards=True, **arguments)


def sorted_warnings(result: EvaluationResult) -> tuple[list[str], list[str]]:
    """Those that say that the numbers may be wrong, and mere remarks on the score or its interval."""
    only = result[0]
    remarks = set(only.find_warnings()) - set(only.find_warnings(of_interval=False, of_score=False))
    grave = [text for text in result.warnings if text not in remarks]
    return grave, [text for text in result.warnings if text in remarks]


def missing_monitor(env: Any) -> list[str]:
    """SB3's warning, where SB3 would give it."""
    if not is_live(env):
        return []
    from farm.envs.layers import is_monitored

    return [] if is_monitored(env) else [_NO_MONITOR]


def _borrowed_statistics(model: Any, snapshot: Any, options: Mapping[str, Any]) -> list[str]:
    own = model.get_vec_normalize_env() if hasattr(model, "get_vec_normalize_env") else None
    is_bare = getattr(snapshot, "vec_normalize", True) is None
    if not (own and own.norm_obs and is_bare) or options.get("normalize"):
        return []
    return [
        "The model was trained behind VecNormalize, and this environment has none. Unlike SB3, farm applies "
        "the model's statistics. If the environment normalises by other means, pass normalize='none'."
    ]


def scored_returns(result: PolicyResult) -> np.ndarray:
    """SB3's results have no place for a failed episode, and leaving it out would flatter the policy."""
    if np.isnan(result.returns).any():
        episode = min(result.rows.failures)
        raise RunStopped(
            f"{result.failed} of {len(result.returns)} episodes failed. Fix the cause, or score them with "
            f"failed_return=X. The first had seed {result.seeds[episode]}:\n{result.rows.failures[episode]}"
        )
    return result.returns
