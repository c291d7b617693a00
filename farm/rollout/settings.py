"""What a user asks of an evaluation, from flags, a config file or Python."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from farm.errors import BadInput
from farm.inputs.literals import require_plain
from farm.inputs.wrappers import WrapperSpec
from farm.seeds import MOST_EPISODES, SEED_COUNT
from farm.work import FileRef

DEFAULT_EPISODES = 1000
DEFAULT_MOST_FOR_PRECISION = 10_000_000
DEFAULT_AGENT_SLOTS = 4
ENGINES = ("auto", "gymnasium", "envpool")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None leaves a choice to the policy's training run, or to the default."""

    env: str | None = None
    factory: FileRef | None = None
    env_args: Mapping[str, Any] = field(default_factory=dict)
    episodes: int | None = None
    seed: int = 0
    deterministic: bool | None = None
    max_steps: int | None = None
    episode_timeout: float | None = None
    checkpoints: str | None = None
    normalize: str | None = None
    wrappers: Sequence[WrapperSpec] = ()
    frame_stack: int | None = None
    failed_return: float | None = None
    metrics: Sequence[str] = ()
    by: Sequence[str] = ()
    engine: str = "auto"
    precision: float | None = None
    num_envs: int | None = None
    seed_globals: bool = False
    fresh_envs: bool = False
    imports: Sequence[str] = ()
    ship: Sequence[str] = ()

    def __post_init__(self) -> None:
        for flag, value, least, most in (
            ("--episodes", self.episodes, 1, MOST_EPISODES),
            ("--seed", self.seed, 0, SEED_COUNT - 1),
            ("--max-steps", self.max_steps, 1, 2**31 - 1),
            ("--frame-stack", self.frame_stack, 1, 1024),
            ("--num-envs", self.num_envs, 1, 4096),
        ):
            if value is not None and not least <= value <= most:
                raise BadInput(f"{flag} must be from {least} to {most:,}, not {value:,}.")
        for flag, amount in (("--episode-timeout", self.episode_timeout), ("--precision", self.precision)):
            if amount is not None and not 0 < amount < math.inf:
                raise BadInput(f"{flag} must be a number above 0, not {amount}.")
        if self.failed_return is not None and not math.isfinite(self.failed_return):
            raise BadInput(f"--failed-return must be a finite number, not {self.failed_return}.")
        if self.engine not in ENGINES:
            raise BadInput(f"--engine must be one of {', '.join(ENGINES)}, not {self.engine!r}.")
        if not all(key.removeprefix("sum:") for key in (*self.metrics, *self.by)):
            raise BadInput("--metric and --by each need a key of the environment's info, such as is_success.")
        for key, argument in self.env_args.items():
            require_plain(argument, f"--env-arg {key}")
        for wrapper in self.wrappers:
            require_plain(wrapper.arguments, f"--wrapper {wrapper.reference}")

    @property
    def total(self) -> int:
        """With a precision, the most that are run."""
        return self.episodes or (DEFAULT_MOST_FOR_PRECISION if self.precision else DEFAULT_EPISODES)
