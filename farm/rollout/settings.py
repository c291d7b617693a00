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
        None,
        "text",
        "The environment: a Gymnasium id, or the module:name of a class or function that makes it. "
        "[default: that of an RL Zoo folder]",
        metavar="ID",
    )
    factory: "FileRef | None" = None
    """A pickled function that makes the environment, from a Python caller."""
    env_args: Mapping[str, Any] = _environment(
        {}, "settings", "An argument for the environment's constructor. Can be repeated.", flag="--env-arg"
    )
    normalize: str | None = _environment(
        None,
        "statistics",
        "The file of VecNormalize statistics, or none to use raw observations. [default: the one saved with "
        "the model]",
    )
    wrappers: "Sequence[WrapperSpec]" = _environment(
        (),
        "text or mapping",
        "A wrapper for the environment. The first is the innermost. Can be repeated.",
        flag="--wrapper",
        metavar="MODULE:NAME",
        repeats=True,
    )
    frame_stack: int | None = _environment(
        None, "whole", "Give the policy a stack of this many latest observations.", limits=(1, 1024)
    )
    max_steps: int | None = _environment(
        None,
        "whole",
        "Truncate episodes at this many steps. [default: the environment's limit, else 100000]",
        limits=(1, 2**31 - 1),
    )
    episode_timeout: float | None = _environment(
        None, "real", "Count an episode as failed if its steps take longer than this.", metavar="SECONDS"
    )
    engine: str = _environment(
        "auto",
        "text",
        "What runs the environment. gymnasium never compiles it, and compiled stops if it cannot. [default: "
        "auto]",
        words=ENGINES,
    )
    seed_globals: bool = _environment(
        False, "switch", "Seed the global random, NumPy and torch generators for each episode."
    )
    fresh_envs: bool = _environment(
        False, "switch", "Make a new instance of the environment for each episode."
    )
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
        "How many episodes to play again, to check that they give the same results. 0 also skips the "
        "determinism check before the run. [default: chosen from their cost]",
        limits=(0, 100_000),
    )

    episodes: int | None = _episodes(
        None,
        "whole",
        "Episodes for each policy. With --precision, this is the limit. [default: 1000]",
        limits=(1, MOST_EPISODES),
    )
    seed: int = option(
        0,
        "whole",
        "The seed from which all other seeds of the run follow. [default: 0]",
        limits=(0, SEED_COUNT - 1),
        group="seed",
    )
    deterministic: bool | None = _episodes(
        None, "switch", "Take the likeliest action. [default, except for Atari and MiniGrid]"
    )
    stochastic: bool | None = _episodes(None, "switch", "Sample each action from the policy's distribution.")
    """Only as given: it is folded into `deterministic`."""
    precision: float | None = _episodes(
        None,
        "real",
        "Run until the 95% confidence interval is the mean plus or minus this much.",
        metavar="HALF_WIDTH",
    )
    checkpoints: str | None = _episodes(
        None, "text", "Which of a training run's saved models to evaluate.", words=("final", "best", "all")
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
        "Record this key of each episode's last info. Write sum:KEY for its sum over all steps. Can be "
        "repeated.",
        flag="--metric",
        metavar="KEY",
        repeats=True,
    )
    by: Sequence[str] = _episodes(
        (),
        "text",
        "Also report the score for each value of this info key. Can be repeated.",
        metavar="KEY",
        repeats=True,
    )
    failed_return: float | None = _episodes(
        None, "real", "Give failed episodes this return, instead of leaving them out."
    )
    score: str | None = _ranking(
        None,
        "text",
        "What to score by: return, length, or a key as for --metric, such as is_success. [default: return]",
        metavar="KEY",
    )
    minimize: bool = _ranking(False, "switch", "Treat a lower score as better.")
    labels: Sequence[Any] = _ranking(
        (),
        "label",
        "A display name for the policy at PATH, or for the method of all policies in that folder. Can be "
        "repeated.",
        flag="--label",
        repeats=True,
    )
    failed_score: float | None = _episodes(None, "real", "With --score, give failed episodes this score.")
    set: Mapping[str, Any] = _episodes(
        {},
        "settings",
        "Fix one of the conditions that `farm sweep` varies, such as obs-noise=0.1. Can be repeated.",
        metavar="NAME=VALUE",
    )
    in_order: bool = _episodes(
        False, "switch", "Play all of a policy's episodes in order on one instance, as a plain loop does."
    )

    seats: Mapping[str, Any] = option(
        {},
        "settings",
        "In a game, let another policy play this agent or agent type. Can be repeated.",
        flag="--seat",
        metavar="AGENT=POLICY",
        group="episodes",
    )
    openings: int | None = _episodes(
        None,
        "whole",
        "In a game, play this many opening moves at random, drawn from the episode's seed.",
        limits=(0, 10**6),
    )

    imports: Sequence[str] = _code(
        (),
        "text",
        "Import this module in every process first, as is needed if it registers the environment. Can be "
        "repeated.",
        flag="--import",
        metavar="MODULE",
    )
    ship: Sequence[str] = _code(
        (), "path", "Also send this package or asset folder to remote hosts. Can be repeated.", metavar="PATH"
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
