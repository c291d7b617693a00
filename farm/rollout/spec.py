"""The plan for one policy's episodes. A run stores it, and each worker builds from it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec
from msgspec.structs import replace

from farm.envs.backends import BACKENDS, Backend
from farm.envs.spec import EnvInfo, EnvSpec
from farm.helper import Helper
from farm.inputs.recording import shippable
from farm.policies.artifact import PolicyArtifact
from farm.policies.runtimes import RUNTIMES, NetworkRuntime, Runtime, policy_packages, uses_gpu
from farm.process.watchdog import HANG_SECONDS
from farm.work import FileRef, Placement, Task

if TYPE_CHECKING:
    from farm.store.folder import RunFolder

EPISODES_PER_SLOT = 4
"""A group has this many episodes for each of its policy's slots."""
_WORKER_BYTES = 100 * 2**20
_CANARY_EPISODES = 4
_MOST_IN_BATCH = 65_536
_MOST_FUSED_STEPS = 10**8
_STEPPED_BATCH_SECONDS = 1.2
"""Slots fall idle at the end of a batch, so a loop that Python steps wants fewer, longer batches."""


class Seat(msgspec.Struct, frozen=True, kw_only=True):
    """A policy, and those agents of a game that it plays with the same spaces."""

    agents: list[str]
    spec: "RolloutSpec"
    """The policy on one such agent's spaces, as it sees them."""
    part: str | None = None
    """The key of the one part of an observation that it sees, if it sees no more."""
    scored: bool = True
    """Whether these agents' returns make the score."""


class RolloutSpec(msgspec.Struct, frozen=True, kw_only=True):
    """Everything but the seed that decides a row, and the ways in which a row may be computed."""

    policy: PolicyArtifact
    env: EnvSpec
    info: EnvInfo
    backends: list[str] = []
    """They give the same bits. A worker takes the first that passes its check, and each batch says which."""
    deterministic: bool
    max_steps: int
    most_decisions: int = 0
    """Where the loop cuts, if `max_steps` is a time limit that may count other steps than the policy's."""
    frame_stack: int = 1
    episode_timeout: float | None = None
    metrics: list[str] = []
    slices: list[str] = []
    seats: list[Seat] = []
    """Of a game. `policy` is then the one that is scored."""
    openings: int = 0
    """How many of a game's first steps are random."""
    num_envs: int | None = None
    """The most instances in a worker."""
    in_order: bool = False
    """One instance plays the episodes in turn, so each row follows from those before it."""
    one_per_machine: bool = False
    verify: int | None = None
    """How many stored rows to play again. None leaves it to their cost."""
    remedies: list[str] = []
    """What was changed, unasked, to give the rows of a plain loop."""
    warnings: list[str] = []
    why_not_compiled: str = ""
    """If `auto` ruled that out before the run."""
    progress: tuple[int, int] = (0, 0)
    """Only in a task: how many of the run's episodes come before its own, and how many there are in all."""

    @property
    def name(self) -> str:
        return self.policy.name

    @property
    def backend(self) -> Backend:
        """The first choice."""
        return BACKENDS[self.backends[0]]

    @property
    def runtime(self) -> Runtime:
        return RUNTIMES[self.policy.runtime]

    @property
    def step_limit(self) -> int:
        """After this many actions, a loop cuts an episode that has not ended."""
        return max(self.max_steps, self.most_decisions)

    @property
    def group(self) -> int:
        """How many episodes are run, retried and replayed as one."""
        if self.info.vector and self.info.vector.grouped:
            return self.info.vector.slots
        return self.policy.group_slots * EPISODES_PER_SLOT or 1

    @property
    def reads_infos(self) -> bool:
        return bool(self.metrics or self.slices or self.policy.group_slots)

    @property
    def fused(self) -> bool:
        """Whether whole episodes run in a native loop from the start."""
        return self.can_fuse_with(self.backend) and not self.backend.starts_late

    def can_fuse_with(self, backend: Backend) -> bool:
        """Whether its native loop can play this policy."""
        return isinstance(self.runtime, NetworkRuntime) and not self.in_order and backend.fuses(self)

    @property
    def uses_gpu(self) -> bool:
        """Whether a worker's GPU, if it has one, takes part in the rows."""
        return uses_gpu(self.policy) or self.info.uses_gpu or any(seat.spec.uses_gpu for seat in self.seats)

    def placement(self, device: str) -> Placement:
        """Where it is computed in a run whose GPU work is done on `device`."""
        if not self.uses_gpu:
            return Placement(
                "cpu", self.policy.why_on_cpu or "farm's kernel and `random` gain nothing from a GPU"
            )
        if device != "cuda":
            return Placement("cpu", "the run's first rows were computed there")
        if uses_gpu(self.policy):
            return Placement("cuda", f"{self.runtime.title} can use a GPU")
        return Placement("cuda", "the environment or another seat uses a GPU")

    @property
    def mode(self) -> str:
        return self.runtime.own_mode or ("deterministic" if self.deterministic else "sampled")

    @property
    def path(self) -> str:
        """For people: how the policy and the environment run."""
        joint = "fused with" if self.fused else "on"
        return f"{self.runtime.title} {joint} {self.backend.title}"

    @property
    def code(self) -> dict[str, FileRef]:
        """The user's modules that the policy and the environment import."""
        seated = {path: file for seat in self.seats for path, file in seat.spec.code.items()}
        return self.info.code | self.policy.code | seated

    def warning(self, *texts: str) -> Self:
        """With more warnings."""
        return replace(self, warnings=list(dict.fromkeys([*self.warnings, *texts])))

    def renamed(self, name: str) -> Self:
        before = f"{self.name}: "
        warnings = [f"{name}: {w.removeprefix(before)}" if w.startswith(before) else w for w in self.warnings]
        seats = [replace(seat, spec=seat.spec.renamed(name)) if seat.scored else seat for seat in self.seats]
        return replace(self, policy=replace(self.policy, name=name), seats=seats, warnings=warnings)

    def inputs(self) -> list[FileRef]:
        """The files, other than code, whose change would change the rows."""
        own = [*self.policy.inputs(), *filter(None, [self.env.factory]), *self.info.data.values()]
        return own + [file for seat in self.seats for file in seat.spec.inputs()]

    def located(self, run: "RunFolder") -> Self:
        """With the run's own copies of the files that it keeps."""
        policy = replace(
            self.policy,
            source=self.policy.source and run.locate(self.policy.source),
            statistics=self.policy.statistics and run.locate(self.policy.statistics),
        )
        env = replace(self.env, factory=self.env.factory and run.locate(self.env.factory))
        seats = [replace(seat, spec=seat.spec.located(run)) for seat in self.seats]
        return replace(self, policy=policy, env=env, seats=seats)

    def files(self, helper: Helper) -> dict[str, FileRef]:
        """What a worker reads."""
        # Imported late: workers load this module, and need none of the formats.
        from farm.policies.sources import policy_files

        files = {} if self.seats else policy_files(self.policy, helper, self.env.imports)
        for number, seat in enumerate(self.seats):
            files |= {f"{number}/{key}": file for key, file in seat.spec.files(helper).items()}
        if self.env.factory:
            files["factory"] = self.env.factory
        return files

    def seat_files(self, seat: Seat, files: Mapping[str, Path]) -> dict[str, Path]:
        """A seat's share of the `files`."""
        prefix = f"{self.seats.index(seat)}/"
        return {key.removeprefix(prefix): path for key, path in files.items() if key.startswith(prefix)}

    def task(
        self, name: str, seed: int, files: Mapping[str, FileRef], shipped: Mapping[str, FileRef]
    ) -> Task:
        """The cluster's task, whose units are these episodes."""
        fused = self.fused
        most_fused = max(1, min(_MOST_IN_BATCH, _MOST_FUSED_STEPS // self.max_steps))
        least = self.runtime.least_batch(self.info.observations) or max(self.backend.least_batch, self.group)
        is_repeatable = self.info.reproducible or (self.verify == 0 and not self.info.flaw)
        return Task(
            name=name,
            entry="farm.rollout.runner:start",
            payload=msgspec.msgpack.encode((self, seed)),
            files=files,
            shipped={**self.code, **shippable(self.info.data), **shipped},
            packages=self._packages(),
            uses_gpu=self.uses_gpu,
            grain=self.group,
            least_batch=least,
            most_batch=most_fused if fused else _MOST_IN_BATCH,
            canary=max(_CANARY_EPISODES, self.group) if is_repeatable and not self.in_order else 0,
            batch_seconds=None if fused else _STEPPED_BATCH_SECONDS,
            workers_per_host=1 if self.in_order or self.one_per_machine else None,
            worker_memory=self.info.instance_bytes + _WORKER_BYTES
            if self.info.instance_bytes > _WORKER_BYTES
            else 0,
            stall_seconds=None if fused and not self.backend.runs_env_code else self._stall_seconds(),
        )

    def _packages(self) -> tuple[str, ...]:
        needed = policy_packages(self.policy).union(*(policy_packages(s.spec.policy) for s in self.seats))
        if self.backend.runs_env_code:
            needed.update(self.info.modules)
        own = {path.partition("/")[0].removesuffix(".py") for path in self.code}
        return tuple(sorted(needed - own))

    def _stall_seconds(self) -> float:
        """With room to load the policies, which is no part of an episode."""
        room = 2 + self.runtime.start_seconds + sum(seat.spec.runtime.start_seconds for seat in self.seats)
        return (self.episode_timeout or HANG_SECONDS) + room
