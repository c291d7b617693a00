"""`farm.EvalCallback`: evaluation on the farm while training goes on."""

import io
import os
import tempfile
import warnings
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, EventCallback

from farm.api.evaluation import FARM_OPTIONS, Farm, checked_options
from farm.api.live_envs import copier, unwrap_vec_env
from farm.api.sb3_evaluation import refuse_unsupported, scored_returns
from farm.errors import BadInput
from farm.files import expand_home, write_whole
from farm.inputs.numbers import whole_number
from farm.jobs.episodes.result import PolicyResult
from farm.policies.checkpoints import FoundPolicy
from farm.policies.sb3.snapshots import snapshot_model
from farm.report.numbers import estimate
from farm.report.progress import Display

MOST_PENDING = 3
"""Training waits when this many evaluations are unfinished, so that snapshots do not pile up."""


@dataclass(frozen=True)
class _Pending:
    timesteps: int
    result: Future[PolicyResult]
    model: bytes | None
    """What `model.save` wrote at that step, in case it proves the best."""
    statistics: bytes | None


class _Silent(Display):
    def warn(self, text: str) -> None: ...


class EvalCallback(EventCallback):
    """Takes the arguments of SB3's EvalCallback and writes its files, without stopping training.

    `eval_env` may also be an id or a function that makes an environment. `pool` is a warm `Farm`; without
    one, the callback keeps its own during `learn`. Other options are those of `farm.evaluate`.
    """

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
        super().__init__(callback_after_eval, verbose)
        refuse_unsupported(render=render, use_masking=use_masking, options=options)
        self._farm_options = {name: options.pop(name) for name in FARM_OPTIONS if name in options}
        if "out" in options or (pool and self._farm_options):
            raise BadInput(
                "EvalCallback takes log_path in place of out, and either pool or a farm's options."
            )
        self.callback_on_new_best = callback_on_new_best
        if callback_on_new_best:
            callback_on_new_best.parent = self  # type: ignore[assignment]
        self.eval_freq = whole_number(eval_freq, "eval_freq")
        self.best_mean_reward = self.last_mean_reward = -np.inf
        self.evaluations_timesteps: list[int] = []
        self.evaluations_results: list[list[float]] = []
        self.evaluations_length: list[list[int]] = []
        self.evaluations_successes: list[list[bool]] = []
        self._has_successes = False
        self._log_folder, self._best_folder = (
            None if path is None else expand_home(path) for path in (log_path, best_model_save_path)
        )
        self._env, self._env_statistics, frames = eval_env, None, None
        if hasattr(eval_env, "step") and not isinstance(eval_env, type):
            # Copied now, since training may step this very environment.
            single, self._env_statistics, frames = unwrap_vec_env(eval_env)
            self._env = copier(single)
        self._normalize = options.pop("normalize", None)
        mode = None if "stochastic" in options else deterministic
        self._settings = {
            "frame_stack": frames,
            **options,
            "episodes": n_eval_episodes,
            "deterministic": mode,
        }
        checked_options(self._settings)
        self._pool, self._warn = pool, warn
        self._warned: set[str] = set()
        self._last_warnings: list[str] = []
        self._pending: deque[_Pending] = deque()
        self._running = ExitStack()

    def _init_callback(self) -> None:
        for folder in filter(None, (self._log_folder, self._best_folder)):
            folder.mkdir(parents=True, exist_ok=True)
        if self.callback_on_new_best:
            self.callback_on_new_best.init_callback(self.model)

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self._stop()  # An earlier `learn` may have been interrupted.
        self._farm = self._pool or self._running.enter_context(Farm(**self._farm_options))
        self._thread = ThreadPoolExecutor(1, "farm-evaluation")
        self._running.callback(self._thread.shutdown, cancel_futures=True)

    def _on_step(self) -> bool:
        due = self.eval_freq > 0 and self.n_calls % self.eval_freq == 0
        go_on = self._collect(leave=MOST_PENDING - due)
        if due and go_on:
            self._submit()
        return go_on

    def _on_training_end(self) -> None:
        self._collect(leave=0)
        self._stop()
        # Doubts about a score, such as that it is no better than random, matter only once training is over.
        self._warn_once(self._last_warnings)

    def _stop(self) -> None:
        self._running.close()
        self._pending.clear()

    def _submit(self) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="farm-")
        statistics = self._normalize or self.model.get_vec_normalize_env() or self._env_statistics
        snapshot = snapshot_model(self.model, Path(scratch.name), type(self.model).__name__, statistics)
        saved = None
        if self._best_folder:
            self.model.save(saved := io.BytesIO())
        kept = snapshot.statistics.path.read_bytes() if snapshot.statistics.path else None
        result = self._thread.submit(self._evaluate, snapshot, scratch)
        self._pending.append(_Pending(self.num_timesteps, result, saved.getvalue() if saved else None, kept))

    def _evaluate(self, snapshot: FoundPolicy, scratch: tempfile.TemporaryDirectory[str]) -> PolicyResult:
        with scratch as folder:
            options = {**self._settings, "out": Path(folder, "run"), "progress": _Silent()}
            return self._farm.evaluate(snapshot, self._env, **options)[0]

    def _collect(self, leave: int) -> bool:
        """Takes in finished evaluations in order, and waits until at most `leave` remain."""
        go_on = True
        while self._pending and (len(self._pending) > leave or self._pending[0].result.done()):
            try:
                go_on &= self._take(self._pending.popleft())
            except Exception:
                self._stop()
                raise
        return go_on

    def _take(self, pending: _Pending) -> bool:
        result = pending.result.result()
        self.last_mean_reward = float(scored_returns(result).mean())
        self._warn_once(result.spec.warnings)
        self._last_warnings = result.warnings
        self._record(pending.timesteps, result)
        go_on = True
        if self.last_mean_reward > self.best_mean_reward:
            self.best_mean_reward = self.last_mean_reward
            self._save_best(pending)
            go_on = self.callback_on_new_best is None or self.callback_on_new_best.on_step()
        return go_on and self._on_event()

    def _record(self, timesteps: int, result: PolicyResult) -> None:
        self.evaluations_timesteps.append(timesteps)
        self.evaluations_results.append(result.returns.tolist())
        self.evaluations_length.append(result.lengths.tolist())
        # An episode that does not report success has not had it.
        successes = result.metrics.get("is_success", np.full(len(result.returns), np.nan))
        self._has_successes |= not np.isnan(successes).all()
        self.evaluations_successes.append((successes > 0).tolist())
        self.logger.record("eval/mean_reward", self.last_mean_reward)
        self.logger.record("eval/mean_ep_length", float(result.lengths.mean()))
        if self._has_successes:
            self.logger.record("eval/success_rate", float((successes > 0).mean()))
        self.logger.record("time/total_timesteps", timesteps, exclude="tensorboard")
        self.logger.dump(timesteps)
        if self.verbose:
            best = ", the best so far" if self.last_mean_reward > self.best_mean_reward else ""
            print(f"Evaluation at {timesteps:,} steps: mean return {estimate(result.mean, *result.ci)}{best}")
        if self._log_folder:
            self._save_history(self._log_folder / "evaluations.npz")

    def _save_history(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            "timesteps": self.evaluations_timesteps,
            "results": self.evaluations_results,
            "ep_lengths": self.evaluations_length,
        }
        if self._has_successes:
            arrays["successes"] = self.evaluations_successes
        np.savez(packed := io.BytesIO(), **arrays)
        write_whole(path, packed.getvalue())

    def _save_best(self, pending: _Pending) -> None:
        if not (self._best_folder and pending.model):
            return
        statistics = self._best_folder / "best_model_vecnormalize.pkl"
        write_whole(self._best_folder / "best_model.zip", pending.model)
        if pending.statistics:
            write_whole(statistics, pending.statistics)
        else:
            statistics.unlink(missing_ok=True)  # Another run's would be applied to this model.

    def _warn_once(self, texts: list[str]) -> None:
        for text in texts:
            if self._warn and text not in self._warned:
                self._warned.add(text)
                warnings.warn(text, stacklevel=2)
