"""One of EvalCallback's evaluations, as it is printed and as it goes to SB3's logger."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.logger import Logger

from farm.envs.outcomes import SUCCESS
from farm.jobs.episodes.result import PolicyResult
from farm.report.numbers import estimate
from farm.stats.summary import summarize


@dataclass(frozen=True)
class Evaluated:
    timesteps: int
    returns: list[float]
    lengths: list[int]
    successes: list[bool]
    """Empty if the environment reports none."""
    result: PolicyResult | None
    """None if SB3 played the episodes."""

    @property
    def mean_reward(self) -> float:
        return float(np.mean(self.returns))

    def print(self, score: str, is_best: bool) -> None:
        """SB3's lines, and one with the interval."""
        reward = f"{self.mean_reward:.2f} +/- {np.std(self.returns):.2f}"
        print(f"Eval num_timesteps={self.timesteps}, episode_reward={reward}")
        print(f"Episode length: {np.mean(self.lengths):.2f} +/- {np.std(self.lengths):.2f}")
        if self.successes:
            print(f"Success rate: {100 * np.mean(self.successes):.2f}%")
        if self.result:
            line = f"Mean {score}: {estimate(self.result.mean, *self.result.ci)}"
            print(f"{line}, the best so far" if is_best else line)

    def log(self, logger: Logger, *, is_late: bool) -> None:
        """If training has gone on, what it has recorded since is kept out of this earlier step."""
        with _set_aside(logger) if is_late else contextlib.nullcontext():
            logger.record("eval/mean_ep_length", float(np.mean(self.lengths)))
            for name, values in self._samples().items():
                logger.record(f"eval/{name}", float(values.mean()))
                interval = summarize(values, rate=name != "mean_reward").ci
                for end, bound in zip(("low", "high"), interval or (), strict=False):
                    # The terminal's table cuts long keys short, and then refuses two that look alike.
                    logger.record(f"eval/{name}_ci_{end}", float(bound), exclude=("stdout", "log"))
            dump(logger, self.timesteps)

    def _samples(self) -> dict[str, np.ndarray]:
        samples = {"mean_reward": np.array(self.returns, float)}
        if self.successes:
            samples["success_rate"] = np.array(self.successes, float)
        for key, values in self.result.metrics.items() if self.result else ():
            if key != SUCCESS and not np.isnan(values).all():
                # A metric named like one of SB3's own keys must not replace it.
                name = f"info_{key}" if key in ("mean_reward", "mean_ep_length", "success_rate") else key
                samples[name] = values[~np.isnan(values)]
        return samples


def dump(logger: Logger, timesteps: int) -> None:
    """Writes what has been recorded, as SB3 does after an evaluation."""
    logger.record("time/total_timesteps", timesteps, exclude="tensorboard")
    logger.dump(timesteps)


@contextlib.contextmanager
def _set_aside(logger: Logger) -> Iterator[None]:
    tables: list[Any] = [logger.name_to_value, logger.name_to_count, logger.name_to_excluded]
    kept = [dict(table) for table in tables]
    for table in tables:
        table.clear()
    try:
        yield
    finally:
        for table, entries in zip(tables, kept, strict=True):
            table.update(entries)
