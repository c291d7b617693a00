"""Who plays each agent of a game, and how each policy sees it."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from farm.envs.spec import MASK, AgentInfo, EnvInfo, EnvSpec
from farm.errors import BadInput, did_you_mean
from farm.policies.artifact import PolicyArtifact, TrainingConfig
from farm.policies.sources import Policy, locate_policies, prepare_policy
from farm.rollout.remedies import mend
from farm.rollout.settings import Settings
from farm.rollout.spec import RolloutSpec, Seat
from farm.spaces import Space

if TYPE_CHECKING:
    from farm.rollout.planner import Planner

_MOST_NAMED = 8


def agent_type(agent: object) -> str:
    """`firm_3` is a `firm`."""
    return str(agent).rpartition("_")[0] or str(agent)


def agents_named(name: str, agents: Sequence[str], flag: str) -> list[str]:
    """The agent of this id, or else those of this type."""
    found = [name] if name in agents else [agent for agent in agents if agent_type(agent) == name]
    if not found:
        hint = did_you_mean(name, [*agents, *map(agent_type, agents)])
        shown = ", ".join(agents[:_MOST_NAMED]) + (", ..." if len(agents) > _MOST_NAMED else "")
        raise BadInput(f"{flag}: the game has no agent or type {name!r}.{hint} Its agents are {shown}.")
    return found


def return_metric(agent: str) -> str:
    """The metric, and the export's column, that holds an agent's return."""
    return f"return.{agent}"


class SeatPlanner:
    """Plans each seat as the planner would a single agent's environment of that seat's spaces."""

    def __init__(self, planner: "Planner", env: EnvSpec, info: EnvInfo, settings: Settings) -> None:
        assert info.game
        if settings.in_order:
            raise BadInput(
                f"{env.id} is a PettingZoo game, and games are played in no order. Drop --in-order."
            )
        self._planner = planner
        self._num_envs = settings.num_envs
        self._env = env
        self._info = replace(info, random_returns=[])
        self._agents = info.game.agents
        # A batched agent gets one slot, since the turns of different games do not line up.
        self._settings = dataclasses.replace(settings, num_envs=1)

    def plan(self, policy: PolicyArtifact, training: TrainingConfig) -> RolloutSpec:
        """The policy is scored. It plays every agent that `--seat` gives to no other."""
        named = self._named_seats()
        own = [agent for agent in self._agents if agent not in named]
        if not own:
            raise BadInput(f"--seat leaves no agent for {policy.name}. Leave out the one that it is to play.")
        seats = self.seats(policy, training, own)
        for source in {id(source): source for source in named.values()}.values():
            agents = [agent for agent in named if named[agent] is source]
            seats += [replace(seat, scored=False) for seat in self.seats(*self._read(source), agents)]
        first = seats[0].spec
        spec = replace(
            first,
            policy=replace(first.policy, group_slots=0),
            info=self._info,
            num_envs=self._num_envs,
            metrics=[*first.metrics, *map(return_metric, self._agents)],
            seats=[replace(seat, spec=replace(seat.spec, warnings=[])) for seat in seats],
            openings=self._settings.openings or 0,
        )
        if self._info.flaw == "carries state" and not self._env.fresh:
            # Left to last, it would pass from one pair of policies to another.
            remedy = "a new instance for each game, since it carries state from one to the next"
            spec = replace(
                spec, env=replace(spec.env, fresh=True), info=replace(spec.info, flaw=None), remedies=[remedy]
            )
        elif self._info.flaw:
            spec = mend(spec, self._info.flaw)
        return spec.warning(*(text for seat in seats for text in seat.spec.warnings))

    def seats(self, policy: PolicyArtifact, training: TrainingConfig, agents: Sequence[str]) -> list[Seat]:
        """One for each set of these agents that have the same spaces."""
        seats: list[Seat] = []
        for agent in agents:
            alike = [seat for seat in seats if self._agents[seat.agents[0]] == self._agents[agent]]
            if alike:
                alike[0].agents.append(agent)
            else:
                seats.append(self._fit(policy, training, agent))
        return seats

    def _fit(self, policy: PolicyArtifact, training: TrainingConfig, agent: str) -> Seat:
        """With the first form of the agent's observation that the policy takes."""
        seen = self._agents[agent]
        refusals = []
        for part, observations in _forms(seen.observations):
            info = replace(
                self._info,
                observations=observations,
                actions=seen.actions,
                has_masks=seen.has_masks,
                game=None,
                flaw=None,
                code={},
            )
            try:
                spec = self._match(policy, info, training)
            except BadInput as error:
                refusals.append(str(error))
                continue
            return Seat(agents=[agent], spec=spec.warning(*_mask_warnings(spec, seen)), part=part)
        sides = f"{agent} sees {seen.observations} and acts in {seen.actions}"
        if not (policy.observations and policy.actions):
            raise BadInput(f"{policy.name} cannot play {agent} of {self._env.id}: {sides}. {refusals[0]}")
        raise BadInput(
            f"{policy.name} does not fit the seat {agent} of {self._env.id}: it sees {policy.observations} "
            f"and acts in {policy.actions}, but {sides}. Check the game's arguments, --wrapper and "
            "--frame-stack against the training run."
        )

    def _match(self, policy: PolicyArtifact, info: EnvInfo, training: TrainingConfig) -> RolloutSpec:
        """`--stochastic` must not bar a scripted opponent, which has nothing to sample from."""
        try:
            return self._planner.match(policy, self._env, info, training, self._settings)
        except BadInput:
            if self._settings.deterministic is not False:
                raise
        greedy = dataclasses.replace(self._settings, deterministic=True)
        spec = self._planner.match(policy, self._env, info, training, greedy)
        return spec.warning(f"{policy.name}: It gives no distribution, so --stochastic does not change it.")

    def _named_seats(self) -> dict[str, Policy]:
        """By agent. An agent's own id counts before its type."""
        given: Mapping[str, Policy] = self._settings.seats
        named: dict[str, Policy] = {}
        for name in sorted(given, key=lambda name: name in self._agents):
            named |= dict.fromkeys(agents_named(name, list(self._agents), "--seat"), given[name])
        return named

    def _read(self, source: Policy) -> tuple[PolicyArtifact, TrainingConfig]:
        """`--normalize FILE` is for the scored policy. Any other has its own statistics."""
        settings = self._settings
        normalize = "none" if settings.normalize == "none" else None
        found, *others = locate_policies([source], "final", normalize, settings.loader, in_a_game=True)
        if others:
            raise BadInput(f"--seat takes one policy, and {source} holds {len(others) + 1}. Name its file.")
        training = found.training or TrainingConfig()
        training = replace(training, frame_stack=settings.frame_stack or training.frame_stack)
        found = dataclasses.replace(found, training=training, kernel=settings.kernel)
        return prepare_policy(found, self._planner.helper, self._env.imports), training


def _forms(space: Space) -> Iterator[tuple[str | None, Space]]:
    """What training scripts make of an observation: all of it, all but its mask, the one part, that flat."""
    yield None, space
    parts = {key: part for key, part in space.parts.items() if key != MASK}
    if not parts or MASK not in space.parts:
        return
    yield None, replace(space, parts=parts)
    if len(parts) == 1:
        ((key, part),) = parts.items()
        yield key, part
        if part.kind == "Box" and len(part.shape) > 1:
            yield key, replace(part, shape=(math.prod(part.shape),))


def _mask_warnings(spec: RolloutSpec, seen: AgentInfo) -> Iterator[str]:
    if spec.policy.uses_masks and not seen.has_masks and spec.policy.algorithm == "MaskablePPO":
        yield (
            f"{spec.name} takes action masks, and {spec.env.id} has no {MASK} in its observations or infos, "
            "so every move counts as legal."
        )
