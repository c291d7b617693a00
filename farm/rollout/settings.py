"""What a user asks of episodes. Each option is declared here alone, for flags, config files and Python."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from farm.errors import BadInput
from farm.inputs.options import check_limits, option
from farm.seeds import MOST_EPISODES, SEED_COUNT

if TYPE_CHECKING:
    from farm.inputs.wrappers import WrapperSpec
    from farm.policies.artifact import KernelChoice
    from farm.work import FileRef

DEFAULT_EPISODES = 1000
DEFAULT_MOST_FOR_PRECISION = 10_000_000
KERNEL_CHOICES = ("auto", "all", "dense", "small", "none")
ENGINES = ("auto", "compiled", "gymnasium", "envpool")
"""`auto`, and the back ends that can be asked for by name."""
OWN_SCORES = ("return", "length")
"""Any other score is a metric."""

_ranking = partial(option, group="ranking")

_environment = partial(option, group="environment")
_episodes = partial(option, group="episodes")
_code = partial(option, group="code", repeats=True)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None leaves a choice to the policy's training run, or to the default."""

    env: str | None = _environment(
        None, "text", "A Gymnasium id or module:callable. [default: the Zoo folder's]", metavar="ID"
    )
    factory: "FileRef | None" = None
    """A pickled function that makes the environment, from a Python caller."""
    env_args: Mapping[str, Any] = _environment(
        {}, "settings", "An argument of the environment. Repeats.", flag="--env-arg"
    )
    normalize: str | None = _environment(
        None, "statistics", "The VecNormalize statistics, or none to do without."
    )
    wrappers: "Sequence[WrapperSpec]" = _environment(
        (),
        "wrapper",
        "Wrap the environment, innermost first. Repeats.",
        flag="--wrapper",
        metavar="MODULE:NAME",
        repeats=True,
    )
    frame_stack: int | None = _environment(None, "whole", "Stack this many observations.", limits=(1, 1024))
    max_steps: int | None = _environment(
        None,
        "whole",
        "Cut episodes at this length. [default: the environment's limit, else 100000]",
        limits=(1, 2**31 - 1),
    )
    episode_timeout: float | None = _environment(
        None, "real", "Fail an episode whose steps take longer.", metavar="SECONDS"
    )
    engine: str = _environment(
        "auto", "text", "What simulates the environment. [default: auto]", words=ENGINES
    )
    seed_globals: bool = _environment(
        False, "switch", "Seed the global random, NumPy and torch generators for each episode."
    )
    fresh_envs: bool = _environment(False, "switch", "Make the environment anew for each episode.")
    num_envs: int | None = _environment(
        None,
        "whole",
        "The most instances in a worker, or the batch size of an agent with batched_step. "
        "[default: chosen by their cost; 4 for such an agent]",
        limits=(1, 4096),
    )
    verify: int | None = _environment(
        None,
        "whole",
        "Episodes to play again as a check; 0 also skips the one before the run. [default: by their cost]",
        limits=(0, 100_000),
    )

    episodes: int | None = _episodes(
        None,
        "whole",
        "For each policy; with --precision, the most. [default: 1000]",
        limits=(1, MOST_EPISODES),
    )
    seed: int = option(0, "whole", "The run's seed. [default: 0]", limits=(0, SEED_COUNT - 1), group="seed")
    deterministic: bool | None = _episodes(
        None, "switch", "Take the likeliest action. [default, except for Atari and MiniGrid]"
    )
    stochastic: bool | None = _episodes(None, "switch", "Sample actions.")
    """Only as given: it is folded into `deterministic`."""
    precision: float | None = _episodes(
        None, "real", "Run until the 95% confidence interval is this narrow.", metavar="HALF_WIDTH"
    )
    checkpoints: str | None = _episodes(
        None, "text", "Which models of a folder to take.", words=("final", "best", "all")
    )
    loader: str | None = _episodes(
        None, "text", "A function that makes a policy from a file's path.", metavar="MODULE:FUNCTION"
    )
    policy_output: str | None = _episodes(
        None, "text", "Which of a network's outputs gives the action.", metavar="NAME"
    )
    kernel: "KernelChoice" = _episodes(
        "auto",
        "text",
        "Which networks run on farm's own kernel, without torch. [default: all; with --device cuda, small]",
        words=KERNEL_CHOICES,
    )
    metrics: Sequence[str] = _episodes(
        (),
        "text",
        "Record this number from the final info, or with sum:KEY its sum over steps. Repeats.",
        flag="--metric",
        metavar="KEY",
        repeats=True,
    )
    by: Sequence[str] = _episodes(
        (), "text", "Give scores for each value of this info key. Repeats.", metavar="KEY", repeats=True
    )
    failed_return: float | None = _episodes(
        None, "real", "Score failed episodes so, instead of leaving them out."
    )
    score: str | None = _ranking(
        None,
        "text",
        "Judge by length or by this --metric, such as is_success. [default: return]",
        metavar="KEY",
    )
    minimize: bool = _ranking(False, "switch", "A lower score is better.")
    labels: Sequence[Any] = _ranking(
        (),
        "label",
        "Name the policy at PATH, or the method of all in that folder. Repeats.",
        flag="--label",
        repeats=True,
    )
    failed_score: float | None = _episodes(None, "real", "With --score, what a failed episode scores.")
    set: Mapping[str, Any] = _episodes(
        {}, "settings", "A fixed condition, such as obs-noise=0.1. Repeats.", metavar="NAME=VALUE"
    )
    in_order: bool = _episodes(
        False, "switch", "One instance plays all of a policy's episodes in turn, as a plain loop does."
    )

    seats: Mapping[str, Any] = option(
        {},
        "settings",
        "In a game, another policy for this agent or type. Repeats.",
        flag="--seat",
        metavar="AGENT=POLICY",
        group="episodes",
    )
    openings: int | None = _episodes(
        None, "whole", "In a game, make this many first moves at random, by the seed.", limits=(0, 10**6)
    )

    imports: Sequence[str] = _code(
        (),
        "text",
        "Import this first, everywhere, to register environments. Repeats.",
        flag="--import",
        metavar="MODULE",
    )
    ship: Sequence[str] = _code(
        (), "path", "Also send this package or asset folder to remote hosts. Repeats.", metavar="PATH"
    )

    def __post_init__(self) -> None:
        from farm.inputs.wrappers import parse_wrapper
        from farm.inputs.yaml_files import require_plain

        object.__setattr__(self, "wrappers", [parse_wrapper(each) for each in self.wrappers])
        if self.set:
            from farm.envs.conditions import read_conditions

            object.__setattr__(self, "set", read_conditions(self.set))
        # A flag's value is read as a literal, so a file named 100 arrives as a number.
        seats = {
            str(agent): str(each) if isinstance(each, int | float) else each
            for agent, each in self.seats.items()
        }
        object.__setattr__(self, "seats", seats)
        self._fold_stochastic()
        self._fold_ranking()
        check_limits(self)
        for flag, amount in (("--episode-timeout", self.episode_timeout), ("--precision", self.precision)):
            if amount is not None and not 0 < amount < math.inf:
                raise BadInput(f"{flag} must be a number above 0, not {amount}.")
        if self.failed_return is not None and not math.isfinite(self.failed_return):
            raise BadInput(f"--failed-return must be a finite number, not {self.failed_return}.")
        if self.in_order and (self.fresh_envs or (self.num_envs or 1) > 1):
            other = "--fresh-envs" if self.fresh_envs else "--num-envs"
            raise BadInput(
                f"--in-order plays every episode on one instance, which {other} contradicts. Give one."
            )
        if self.engine not in ENGINES:
            raise BadInput(f"--engine must be one of {', '.join(ENGINES)}, not {self.engine!r}.")
        if self.kernel not in KERNEL_CHOICES:
            raise BadInput(f"--kernel must be one of {', '.join(KERNEL_CHOICES)}, not {self.kernel!r}.")
        if not all(key.removeprefix("sum:") for key in (*self.metrics, *self.by)):
            raise BadInput(
                "--metric, --score and --by each need a key of the environment's info, such as is_success."
            )
        for key, argument in self.env_args.items():
            require_plain(argument, f"--env-arg {key}")
        for wrapper in self.wrappers:
            require_plain(wrapper.arguments, f"--wrapper {wrapper.reference}")

    @property
    def total(self) -> int:
        """With a precision, the most that are run."""
        return self.episodes or (DEFAULT_MOST_FOR_PRECISION if self.precision else DEFAULT_EPISODES)

    def _fold_ranking(self) -> None:
        from farm.inputs.labels import read_labels

        object.__setattr__(self, "labels", read_labels(self.labels))
        if self.score not in (None, *OWN_SCORES, *self.metrics):
            object.__setattr__(self, "metrics", [*self.metrics, self.score])
        if self.failed_score is None:
            return
        if self.score in (None, "return"):
            raise BadInput("--failed-score goes with --score KEY. For the return, give --failed-return.")
        if not math.isfinite(self.failed_score):
            raise BadInput(f"--failed-score must be a finite number, not {self.failed_score}.")

    def _fold_stochastic(self) -> None:
        if self.stochastic is None:
            return
        if self.deterministic == self.stochastic:
            raise BadInput("--deterministic and --stochastic contradict each other. Give one.")
        object.__setattr__(self, "deterministic", not self.stochastic)
        object.__setattr__(self, "stochastic", None)
