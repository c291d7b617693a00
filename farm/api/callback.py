"""`farm.EvalCallback`: evaluation on the farm while training goes on."""

import contextlib
import copy
import io
import os
import pickle
import tempfile
import warnings
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import gymnasium as gym
import numpy as np
from stable_baselines3.common import callbacks
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from farm.api.callback_log import Evaluated, dump
from farm.api.evaluation import Farm, checked_options
from farm.api.sb3_evaluation import (
    Quiet,
    missing_monitor,
    obstacle_to_workers,
    play_in_sb3,
    refuse_other_counts,
    require_sb3_can_stand_in,
    scored_returns,
    snapshot_of,
    sorted_warnings,
    tell_monitor,
)
from farm.cluster.options import FARM_OPTIONS
from farm.envs.copies import copy_statistics
from farm.envs.layers import vec_layers
from farm.envs.outcomes import SUCCESS
from farm.errors import BadInput, RunStopped
from farm.files import expand_home, write_whole
from farm.inputs.numbers import whole_number
from farm.jobs.episodes.result import EvaluationResult
from farm.policies.artifact import FoundPolicy
from farm.policies.sources import Policy, capture_policy

MOST_PENDING = 3
"""Training waits when this many evaluations are unfinished, so that snapshots do not pile up."""

T = TypeVar("T")


@dataclass(frozen=True)
class _Saved:
    """The model at one step, in case it proves the best."""

    timesteps: int
    model: bytes | None
    statistics: bytes | None


class _Awaited(Generic[T]):
    """An attribute that evaluations set. Reading or setting it first waits for those that are under way."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, callback: Any, owner: type | None = None) -> T:
        if callback is None:
            return self  # type: ignore[return-value]
        callback._collect(leave=0)
        return vars(callback)[self._name]

    def __set__(self, callback: Any, value: T) -> None:
        callback._collect(leave=0)
        vars(callback)[self._name] = value


class EvalCallback(callbacks.EvalCallback):
    """SB3's EvalCallback, but training goes on during an evaluation unless something reads its result.

    `eval_env` may also be an id or a function that makes an environment. `pool` is a warm `Farm`; without
    one, the callback keeps its own during `learn`. Other options are those of `farm.evaluate`.
    """

    last_mean_reward: Any = _Awaited[float]()
    best_mean_reward: Any = _Awaited[float]()
    last_score: Any = _Awaited[float]()
    best_score: Any = _Awaited[float]()
    """With `score` or `minimize`, these choose the best model. Otherwise they are the mean returns."""
    evaluations_results: Any = _Awaited[list[list[float]]]()
    evaluations_length: Any = _Awaited[list[list[int]]]()
    evaluations_successes: Any = _Awaited[list[list[bool]]]()
    _is_success_buffer: Any = _Awaited[list[bool]]()
    _pending: deque[tuple[_Saved, Future[EvaluationResult]]] = deque(maxlen=0)

    def __init__(
        self,
        eval_env: Any,
        callback_on_new_best: BaseCallback | None = None,
        callback_after_eval: BaseCallback | None = None,
        n_eval_episodes: int = 5,
        eval_freq: int = 10_000,
        log_path: str | os.PathLike[str] | None = None,
        best_model_save_path: str | os.PathLike[str] | None = None,
        deterministic: bool = True,
        render: bool = False,
        verbose: int = 1,
        warn: bool = True,
        *,
        use_masking: bool = True,
        pool: Farm | None = None,
        **options: Any,
    ) -> None:
        is_for_sb3 = isinstance(eval_env, gym.Env | VecEnv)
        super().__init__(
            eval_env if is_for_sb3 else DummyVecEnv.__new__(DummyVecEnv),  # It would put an id in a VecEnv.
            callback_on_new_best,
            callback_after_eval,
            n_eval_episodes,
            whole_number(eval_freq, "eval_freq"),
            _expanded(log_path),
            _expanded(best_model_save_path),
            deterministic,
            render,
            verbose,
            warn,
        )
        if not is_for_sb3:
            self.eval_env = eval_env
        self.use_masking = use_masking
        self._farm_options = {name: options.pop(name) for name in FARM_OPTIONS if name in options}
        if "out" in options or (pool and self._farm_options):
            raise BadInput(
                "EvalCallback takes log_path in place of out, and either pool or a farm's options."
            )
        refuse_other_counts(options)
        self._options = options
        self._sign = -1 if checked_options(self._settings()).get("minimize") else 1
        self.last_score = self.best_score = -self._sign * np.inf
        if obstacle := self._obstacle():
            require_sb3_can_stand_in(obstacle, self.eval_env, options)
        self._pool = pool
        self._pending = deque()
        self._running = contextlib.ExitStack()
        self._thread: ThreadPoolExecutor | None = None
        self._is_stepping = False
        self._is_collecting = False
        self._has_successes = False
        self._go_on = True
        self._warned: set[str] = set()
        self._remarks: list[str] = []

    @property
    def evaluations_timesteps(self) -> list[int]:
        """A subclass waits for them all. Another callback may watch which have finished, without waiting."""
        if self._is_stepping:
            self._collect(leave=0)
        return self._timesteps

    @evaluations_timesteps.setter
    def evaluations_timesteps(self, timesteps: list[int]) -> None:
        self._collect(leave=0)
        self._timesteps = timesteps

    def _init_callback(self) -> None:
        """As SB3's, which would also ask for the training's own kind of VecEnv."""
        if self.best_model_save_path:
            Path(self.best_model_save_path).mkdir(parents=True, exist_ok=True)
        if self.log_path:
            Path(self.log_path).parent.mkdir(parents=True, exist_ok=True)
        if self.callback_on_new_best:
            self.callback_on_new_best.init_callback(self.model)

    # farm's part is in the public methods, since a subclass need not pass the private ones on.

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        self._stop()  # An earlier `learn` may have been interrupted.
        super().on_training_start(locals_, globals_)

    def on_step(self) -> bool:
        self._is_stepping = True
        try:
            go_on = super().on_step()
        finally:
            self._is_stepping = False
        is_under_way = self._pending and self._pending[-1][0].timesteps == self.num_timesteps
        if is_under_way and self.logger.name_to_value:
            dump(self.logger, self.num_timesteps)
        return go_on

    def on_training_end(self) -> None:
        try:
            self._collect(leave=0)
            super().on_training_end()
        finally:
            self._stop()
        if self.warn:
            # That a score is no better than random, say, matters only once training is over.
            self._warn_once(self._remarks)

    def _on_step(self) -> bool:
        self._go_on = True
        is_due = self.eval_freq > 0 and self.n_calls % self.eval_freq == 0
        self._collect(leave=MOST_PENDING - is_due)
        if is_due:
            self._start_evaluation()
        if self.callback or self.callback_on_new_best:
            # They read the result, and take the live model for the one that earned it.
            self._collect(leave=0)
        return self._go_on

    def _settings(self) -> dict[str, Any]:
        mode = None if "stochastic" in self._options else self.deterministic
        return {**self._options, "episodes": self.n_eval_episodes, "deterministic": mode}

    def _obstacle(self) -> str | None:
        hook = getattr(self._log_success_callback, "__func__", None)
        has_callback = hook is not callbacks.EvalCallback._log_success_callback
        return obstacle_to_workers(
            render=self.render, has_callback=has_callback, use_masking=self.use_masking
        )

    def _start_evaluation(self) -> None:
        _sync_statistics(self.model.get_env(), self.eval_env)
        obstacle = self._obstacle()
        if not obstacle:
            env, obstacle = snapshot_of(self.eval_env, self.model)
        if obstacle:
            self._evaluate_in_sb3(obstacle)
            return
        if self.warn:
            self._warn_once(missing_monitor(self.eval_env))
        settings = self._settings()
        statistics = settings.get("normalize") or getattr(env, "vec_normalize", None)
        scratch = tempfile.TemporaryDirectory(prefix="farm-")
        policy = capture_policy(self.model, Path(scratch.name), statistics)
        if isinstance(settings.get("normalize"), VecNormalize):
            settings["normalize"] = copy_statistics(settings["normalize"])
        if self._thread is None:
            self._farm = self._pool or self._running.enter_context(Farm(**self._farm_options))
            self._thread = ThreadPoolExecutor(1, "farm-evaluation")
            self._running.callback(self._thread.shutdown, cancel_futures=True)
        result = self._thread.submit(self._evaluate, policy, env, settings, scratch)
        self._pending.append((self._save(policy), result))

    def _evaluate(
        self, policy: Policy, env: Any, settings: dict[str, Any], scratch: tempfile.TemporaryDirectory[str]
    ) -> EvaluationResult:
        quiet: Any = Quiet()
        with scratch as folder:
            return self._farm.evaluate(policy, env, out=Path(folder, "run"), progress=quiet, **settings)

    def _evaluate_in_sb3(self, obstacle: str) -> None:
        require_sb3_can_stand_in(obstacle, self.eval_env, self._options)
        if self.warn:
            self._warn_once([f"SB3 plays the evaluations itself, and training waits for them. {obstacle}"])
        self._is_success_buffer = []
        returns, lengths = play_in_sb3(
            self.model,
            self.eval_env,
            self.n_eval_episodes,
            self.use_masking,
            deterministic=self.deterministic,
            render=self.render,
            callback=self._log_success_callback,
            warn=self.warn,
        )
        self._take(
            Evaluated(self.num_timesteps, returns, lengths, self._is_success_buffer, None), self._save(None)
        )

    def _save(self, policy: Policy | None) -> _Saved:
        if not self.best_model_save_path:
            return _Saved(self.num_timesteps, None, None)
        self.model.save(model := io.BytesIO())
        statistics = None
        if isinstance(policy, FoundPolicy) and policy.statistics.path:
            statistics = policy.statistics.path.read_bytes()
        elif (own := self.model.get_vec_normalize_env()) and not self._options.get("normalize"):
            statistics = pickle.dumps(own)
        return _Saved(self.num_timesteps, model.getvalue(), statistics)

    def _stop(self) -> None:
        self._running.close()
        self._thread = None
        self._pending.clear()

    def _collect(self, leave: int) -> None:
        """Takes in finished evaluations in order, and waits until at most `leave` remain."""
        if not self._pending or self._is_collecting:
            return
        self._is_collecting = True
        try:
            while self._pending and (len(self._pending) > leave or self._pending[0][1].done()):
                saved, future = self._pending.popleft()
                self._take_result(saved, future.result())
        except Exception:
            self._stop()
            raise
        finally:
            self._is_collecting = False

    def _take_result(self, saved: _Saved, result: EvaluationResult) -> None:
        grave, self._remarks = sorted_warnings(result)
        self._warn_once(grave)
        only = result[0]
        returns = scored_returns(only).tolist()
        if np.isnan(only.mean):
            raise RunStopped(" ".join(grave))
        # An episode that does not report success has not had it.
        successes = only.metrics.get(SUCCESS, np.full(len(returns), np.nan))
        self._has_successes |= not np.isnan(successes).all()
        self._is_success_buffer = (successes > 0).tolist() if self._has_successes else []
        lengths = only.lengths.tolist()
        tell_monitor(self.eval_env, returns, lengths)
        self._take(Evaluated(saved.timesteps, returns, lengths, self._is_success_buffer, only), saved)

    def _take(self, evaluated: Evaluated, saved: _Saved) -> None:
        """What SB3 does with an evaluation's episodes."""
        score = self._options.get("score") or "return"
        is_by_return = score == "return" and self._sign == 1
        self.last_mean_reward = evaluated.mean_reward
        if is_by_return or evaluated.result is None:
            self.last_score = evaluated.mean_reward
            is_best = self.last_mean_reward > self.best_mean_reward
        else:
            self.last_score = evaluated.result.mean
            is_best = self._sign * self.last_score > self._sign * self.best_score
        self._add_to_history(evaluated)
        if self.verbose >= 1:
            evaluated.print(score, is_best)
        evaluated.log(self.logger, is_late=not self._is_stepping or evaluated.timesteps != self.num_timesteps)
        if is_best:
            if self.verbose >= 1:
                print("New best mean reward!" if is_by_return else "New best score!")
            self._keep_best(saved)
            self.best_mean_reward = self.last_mean_reward
            self.best_score = self.last_score
            if self.callback_on_new_best:
                self._go_on = self.callback_on_new_best.on_step()
        self._go_on = self._go_on and self._on_event()

    def _add_to_history(self, evaluated: Evaluated) -> None:
        self._timesteps.append(evaluated.timesteps)
        self.evaluations_results.append(evaluated.returns)
        self.evaluations_length.append(evaluated.lengths)
        arrays: dict[str, Any] = {
            "timesteps": self._timesteps,
            "results": self.evaluations_results,
            "ep_lengths": self.evaluations_length,
        }
        if evaluated.successes:
            earlier = self.evaluations_results[len(self.evaluations_successes) : -1]
            self.evaluations_successes.extend([False] * len(each) for each in earlier)
            self.evaluations_successes.append(evaluated.successes)
            arrays["successes"] = self.evaluations_successes
        if self.log_path:
            np.savez(packed := io.BytesIO(), **arrays)
            write_whole(Path(os.fspath(self.log_path).removesuffix(".npz") + ".npz"), packed.getvalue())

    def _keep_best(self, saved: _Saved) -> None:
        if not (self.best_model_save_path and saved.model):
            return
        folder = Path(self.best_model_save_path)
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / "best_model.zip", saved.model)
        statistics = folder / "best_model_vecnormalize.pkl"
        if saved.statistics:
            write_whole(statistics, saved.statistics)
        else:
            statistics.unlink(missing_ok=True)  # Another run's would be applied to this model.

    def _warn_once(self, texts: list[str]) -> None:
        for text in texts:
            if text not in self._warned:
                self._warned.add(text)
                warnings.warn(text, stacklevel=2)


def _sync_statistics(training_env: Any, eval_env: Any) -> None:
    """As SB3's `sync_envs_normalization`, but the two need not be wrapped alike."""
    sources, targets = (
        [layer for layer in vec_layers(env) if isinstance(layer, VecNormalize)]
        for env in (training_env, eval_env)
    )
    for source, target in zip(sources, targets, strict=False):
        for name in vars(source).keys() & {"obs_rms", "ret_rms"}:
            setattr(target, name, copy.deepcopy(getattr(source, name)))


def _expanded(path: str | os.PathLike[str] | None) -> str | None:
    return None if path is None else str(expand_home(path))
