"""The episode loop for games: many at once, with one policy call for each seat's turn in all of them."""

import functools
import hashlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

from farm.envs.factory import make_game
from farm.envs.multi_agent import GameInstance, RandomMoves, legal_moves
from farm.envs.outcomes import CHARGED, DIGEST, ILLEGAL, OPENING, TERMINATED, TRUNCATED, Outcomes
from farm.errors import BadInput, describe_failure
from farm.inputs.references import import_module
from farm.policies.actor import Actor, GroupActor
from farm.policies.artifact import PolicyArtifact
from farm.policies.runtimes import build_actor
from farm.process.watchdog import awake_seconds, starting
from farm.rollout.loop import AnySlot, FixedSlot
from farm.rollout.runner import computed_by, kept_warm
from farm.rollout.seats import return_metric
from farm.rollout.spec import RolloutSpec, Seat
from farm.rollout.transforms import open_pipeline
from farm.rollout.video import Camera
from farm.seeds import SEED_COUNT, episode_seeds, seed_global_generators
from farm.spaces import Space
from farm.work import Batch, FileRef, Rows

_STREAM_STEP = 889_516_853
"""Between the random streams of a game's agents. Its multiples, like those of root 2, stay far apart."""

_encode = msgspec.msgpack.Encoder(enc_hook=lambda value: value.tolist()).encode


class PolicyFailed(Exception):
    """Raised from a policy's own error."""


class _Idle(list[GameInstance]):
    """Instances between games. The next match of the same game takes them over."""

    def close(self) -> None:
        while self:
            self.pop().close()


class _Game:
    """One game in progress. Lists have an entry for each possible agent."""

    def __init__(self, row: int, seed: int, slot: int, instance: GameInstance) -> None:
        self.row = row
        self.seed = seed
        self.slot = slot
        self.instance = instance
        self.steps = 0
        self.seconds = 0.0
        self.returns: dict[Any, float] = {}
        self.info: Mapping[str, Any] = {}
        """The latest of the first scored agent."""
        self.moves = [0] * len(instance.agents)
        self.illegal = [0] * len(instance.agents)
        self.actions: dict[Any, Any] = {}
        self.offenders: list[int] = []
        """These two are for the coming step: the actions so far, and who has chosen an illegal one."""
        self.trace = hashlib.blake2b(digest_size=8)
        self.opening = b""


class Player:
    """The policy of one agent, with its own normalisation, frames and recurrent state in each game."""

    def __init__(self, number: int, seat: Seat, actor: Actor, files: Mapping[str, Path], slots: int) -> None:
        self.number = number
        self.seat = seat
        self.actor = actor
        self._info = seat.spec.info
        self._is_masked = (self._info.has_masks or actor.uses_masks) and self._info.actions.kind != "Box"
        self._pipeline = open_pipeline(seat.spec, files, slots)
        self._no_mask = np.ones(self._info.actions.mask_width if self._is_masked else 0, bool)
        self._return_before = 0.0

    def choose(self, agent: Any, games: list[_Game]) -> None:
        """Adds the agent's action to each game's."""
        shown = [game.instance.waiting[agent] for game in games]
        numbers = [(game.slot, game.seed, game.moves[self.number]) for game in games]
        slots, seeds, steps = np.array(numbers).T.copy()
        part = self.seat.part
        observations = [observation if part is None else observation[part] for observation, _ in shown]
        self._pipeline.write(slots, _batch(self._info.observations, observations), slots[steps == 0])
        masks = self._masks(shown)
        if self.seat.spec.policy.group_slots:
            self._tell_agent(games[0], agent)
        try:
            actions = self.actor.act(
                seeds % self.actor.fixed_slots if self.actor.fixed_slots else slots,
                self._pipeline.read(slots),
                masks if self.actor.uses_masks else None,
                # A stream of the seat's own, or two copies of a policy would make the same draws.
                (seeds + self.number * _STREAM_STEP) % SEED_COUNT,
                steps,
            )
        except BadInput:
            raise
        except Exception as error:
            raise PolicyFailed from error
        actions = self._pipeline.actions(slots, actions)
        # Games take Python's own integers more quickly, and may keep an array.
        listed = actions.tolist() if actions.ndim == 1 else actions.copy()
        for game, action in zip(games, listed, strict=True):
            game.actions[agent] = action
            game.moves[self.number] += 1
        for row in _illegal_rows(self._info.actions, actions, masks):
            games[row].offenders.append(self.number)

    def _masks(self, shown: list[tuple[Any, Any]]) -> np.ndarray | None:
        if not self._is_masked:
            return None
        given = [legal_moves(observation, info) for observation, info in shown]
        masks = np.array([self._no_mask if mask is None else mask for mask in given], bool)
        if masks.shape[1] != len(self._no_mask):
            raise ValueError(f"the action mask has {masks.shape[1]} entries, not {len(self._no_mask)}")
        # In a turn-based game that was made parallel, an agent that waits has no legal move, and is ignored.
        masks[~masks.any(axis=1)] = True
        return masks

    def _tell_agent(self, game: _Game, agent: Any) -> None:
        """An agent with `batched_step` is made for each game, and hears of its reward since its last move."""
        actor = cast(GroupActor, self.actor)
        total = game.returns.get(agent, 0.0)
        if game.moves[self.number]:
            info = game.instance.waiting[agent][1] or {}
            actor.observe(np.array([total - self._return_before]), np.zeros(1, bool), [info])
        else:
            actor.begin_group()
        self._return_before = total


class GameRunner:
    """Plays the games of a spec that has seats."""

    def __init__(
        self, spec: RolloutSpec, run_seed: int, files: Mapping[str, Path], camera: Camera | None = None
    ) -> None:
        assert spec.info.game
        for module in spec.env.imports:
            import_module(module)
        self.spec = spec
        self.camera = camera
        self.names = list(spec.info.game.agents)
        self._run_seed = run_seed
        self._factory = files.get("factory")
        self._idle = _Idle()
        self.mover: Any = [0]
        """Holds the agent, counted from 1, whose policy is running. See `play_watched`."""
        seats = {agent: (seat, spec.seat_files(seat, files)) for seat in spec.seats for agent in seat.agents}
        actors = [_actor_of(name, *seats[name]) for name in self.names]
        self.seeds_globals = spec.env.seed_globals or any(seat.spec.policy.group_slots for seat in spec.seats)
        # A game's place in a fixed batch follows from its seed. A common divisor keeps two out of one place.
        self.fixed_slots = math.gcd(*(actor.fixed_slots or 0 for actor in actors))
        usual = self.fixed_slots or spec.backend.slots
        most = 1 if self.seeds_globals else min(usual, spec.num_envs or usual)
        self.slots = max(count for count in range(1, most + 1) if self.fixed_slots % count == 0)
        self.players = [
            Player(number, seats[name][0], actor, seats[name][1], self.slots)
            for number, (name, actor) in enumerate(zip(self.names, actors, strict=True))
        ]

    def run(self, batch: Batch) -> Rows:
        backend = self.spec.backends[0]
        if not self.camera:
            _, self._idle = kept_warm(self.spec, None, lambda: (backend, _Idle()))
        seeds = episode_seeds(self._run_seed, batch.start, batch.stop)
        outcomes = _Pass(self, seeds, batch).play()
        return outcomes.rows(batch.start, computed_by(backend, self.players[0].actor))

    def take_instance(self) -> GameInstance:
        if self._idle:
            return self._idle.pop()
        if self.spec.env.seed_globals:
            seed_global_generators(0)
        with starting():
            instance = make_game(self.spec.env, self._factory, drawing=bool(self.camera))
        if list(map(str, instance.agents)) != self.names:
            raise BadInput(
                f"{self.spec.env.id} has other agents here than when the run began. Use the same version of "
                "the game everywhere."
            )
        return instance

    def give_back(self, instance: GameInstance, broken: bool) -> None:
        if broken or self.spec.env.fresh or self.camera:
            instance.close()
        else:
            self._idle.append(instance)


class _Pass:
    """The state of one batch."""

    def __init__(self, runner: GameRunner, seeds: np.ndarray, batch: Batch) -> None:
        spec = runner.spec
        assert spec.info.game
        self._runner = runner
        self._spec = spec
        self._seeds = seeds
        self._heartbeat = batch.heartbeat
        self._first_unit = batch.start
        self._is_traced = not spec.info.game.has_chance
        self._scored = [player.number for player in runner.players if player.seat.scored]
        self._live: dict[int, _Game] = {}
        self._set_aside: list[int] = []
        self._random_moves: RandomMoves | None = None
        self._outcomes = Outcomes(len(seeds), spec.metrics, spec.slices)
        self._extras: dict[str, np.ndarray] = {
            DIGEST: np.zeros(len(seeds), np.int64),
            OPENING: np.zeros(len(seeds), np.int64),
            CHARGED: np.zeros(len(seeds), np.int32),
            ILLEGAL: np.zeros((len(seeds), len(runner.players)), np.int32),
        }
        self._outcomes.extras.update(self._extras)

    def play(self) -> Outcomes:
        slots = self._runner.slots
        queue = FixedSlot(self._seeds, slots) if self._runner.fixed_slots else AnySlot(self._seeds)
        while True:
            for slot in range(slots):
                while slot not in self._live and (episode := queue.next_for(slot)):
                    self._start(*episode, slot)
            if not self._live:
                break
            self._step_all()
        # A call for many games raised. Played alone, each shows whether it was to blame.
        for row in self._set_aside:
            self._start(row, int(self._seeds[row]), 0)
            while self._live:
                self._step_all()
        self._heartbeat[1] = -1
        return self._outcomes

    def _start(self, row: int, seed: int, slot: int) -> None:
        self._heartbeat[0] += 1
        self._heartbeat[1] = self._first_unit + row
        game = self._live[slot] = _Game(row, seed, slot, self._runner.take_instance())
        self._outcomes.clear(row)
        if self._runner.seeds_globals:
            seed_global_generators(seed)
        try:
            game.instance.reset(seed)
            self._take_news(game, after_step=False)
            if not game.instance.waiting:
                raise ValueError("no agent has a move after reset")
        except BadInput:
            raise
        except Exception as error:
            self._fail(game, describe_failure(error))

    def _step_all(self) -> None:
        """A game steps as soon as it has its actions. So games that began apart come to share their turns."""
        agents = next(iter(self._live.values())).instance.agents
        for agent, player in zip(agents, self._runner.players, strict=True):
            games = [
                game
                for game in self._live.values()
                if agent in game.instance.waiting and agent not in game.actions
            ]
            if games:
                self._choose(player, agent, games)
                self._step_ready()

    def _step_ready(self) -> None:
        for game in [game for game in self._live.values() if len(game.actions) == len(game.instance.waiting)]:
            self._heartbeat[0] += 1
            self._heartbeat[1] = self._first_unit + game.row
            try:
                self._step(game)
            except BadInput:
                raise
            except Exception as error:
                offender = next(iter(game.offenders), None)
                self._fail(game, describe_failure(error), offender, "made an illegal move")

    def _choose(self, player: Player, agent: Any, games: list[_Game]) -> None:
        self._heartbeat[0] += 1
        self._heartbeat[1] = self._first_unit + games[0].row if len(games) == 1 else -1
        try:
            self._runner.mover[0] = 1 + player.number
            player.choose(agent, games)
        except BadInput:
            raise
        except Exception as error:
            if len(games) > 1:
                for game in games:
                    self._set_aside.append(game.row)
                    self._release(game)
            elif isinstance(error, PolicyFailed):
                self._fail(games[0], describe_failure(cast(Exception, error.__cause__)), player.number)
            else:
                self._fail(games[0], describe_failure(error))
        self._runner.mover[0] = 0

    def _step(self, game: _Game) -> None:
        spec, instance = self._spec, game.instance
        if game.steps < spec.openings:
            # The policies have seen the position all the same, as their memories need.
            self._random_moves = self._random_moves or RandomMoves(instance)
            game.actions = self._random_moves.draw(instance, game.seed, game.steps)
            game.offenders = []
        for number in game.offenders:
            game.illegal[number] += 1
        if self._is_traced:
            game.trace.update(_encode(game.actions))
            if game.steps < spec.openings:
                game.opening = game.trace.digest()
        if spec.episode_timeout:
            _step_in_time(game, spec.episode_timeout)
        else:
            instance.step(game.actions)
        game.steps += 1
        self._take_news(game)
        if instance.waiting and game.steps < spec.max_steps:
            game.actions = {}
            game.offenders = []
        else:
            self._finish(game)

    def _take_news(self, game: _Game, after_step: bool = True) -> None:
        instance, outcomes = game.instance, self._outcomes
        for agent in instance.waiting:
            if agent not in instance.agents:
                raise ValueError(f"{agent} is not among the game's possible_agents")
        watched = instance.agents[self._scored[0]]
        for agent, reward, info in instance.told:
            game.returns[agent] = game.returns.get(agent, 0.0) + _number(reward)
            if info and agent == watched:
                game.info = info
                outcomes.note_slices(game.row, info)
                if after_step:
                    outcomes.note_step(game.row, info)
        if self._runner.camera:
            self._runner.camera.add_frame(lambda: (instance.env.render(), instance.env.metadata))

    def _finish(self, game: _Game) -> None:
        instance, outcomes, row = game.instance, self._outcomes, game.row
        is_cut = bool(instance.waiting)
        if is_cut:
            for agent, reward in instance.untold_rewards().items():
                game.returns[agent] = game.returns.get(agent, 0.0) + _number(reward)
        if not all(map(math.isfinite, game.returns.values())):
            self._fail(game, "A reward is NaN or infinite.")
            return
        returns = [game.returns.get(agent, math.nan) for agent in instance.agents]
        # An agent that never joined has no return. If none of the policy's did, it has earned nothing.
        own = [returns[number] for number in self._scored if not math.isnan(returns[number])] or [0.0]
        status = TRUNCATED if is_cut or instance.truncated else TERMINATED
        outcomes.finish(row, math.fsum(own) / len(own), game.steps, status)
        outcomes.note_end(row, game.info)
        for name, total in zip(self._runner.names, returns, strict=True):
            outcomes.metrics[return_metric(name)][row] = total
        if instance.turn_based and game.offenders and not is_cut:
            self._extras[CHARGED][row] = 1 + game.offenders[0]
        game.trace.update(_encode(returns))
        self._note_game(game)
        self._release(game)

    def _fail(self, game: _Game, reason: str, charged: int | None = None, deed: str = "failed") -> None:
        """`charged` is the number of the agent whose policy is to blame."""
        if charged is not None:
            policy = self._runner.players[charged].seat.spec.name
            reason = f"{policy} {deed} as {self._runner.names[charged]}:\n{reason}"
            self._extras[CHARGED][game.row] = 1 + charged
        self._outcomes.fail(game.row, reason)
        self._note_game(game)
        self._release(game, broken=True)

    def _note_game(self, game: _Game) -> None:
        extras = self._extras
        extras[ILLEGAL][game.row] = game.illegal
        if self._is_traced:
            extras[DIGEST][game.row] = int.from_bytes(game.trace.digest(), signed=True)
            extras[OPENING][game.row] = int.from_bytes(game.opening, signed=True)

    def _release(self, game: _Game, broken: bool = False) -> None:
        del self._live[game.slot]
        self._runner.give_back(game.instance, broken)


def play_watched(
    spec: RolloutSpec, run_seed: int, files: Mapping[str, FileRef], episode: int, mover: str
) -> None:
    """In the helper: plays one game, and keeps the runner's `mover` in a file, which outlasts a crash."""
    runner = GameRunner(spec, run_seed, {key: Path(file.path) for key, file in files.items()})
    runner.mover = np.memmap(mover, np.int64)
    runner.run(Batch(episode, episode + 1))


def _actor_of(agent: str, seat: Seat, files: Mapping[str, Path]) -> Actor:
    policy = msgspec.msgpack.encode(seat.spec.policy)
    return _kept_actor(agent, policy, tuple(files.items()), seat.spec.deterministic)


@functools.lru_cache(maxsize=64)
def _kept_actor(agent: str, policy: bytes, files: tuple[tuple[str, Path], ...], deterministic: bool) -> Actor:
    """A policy plays the same agent in many matches. Each agent has its own actor, and so its own state."""
    return build_actor(msgspec.msgpack.decode(policy, type=PolicyArtifact), dict(files), deterministic)


def _batch(space: Space, observations: list[Any]) -> Any:
    """Those parts of them that the space has, in its shapes and types."""
    if space.is_keyed:
        return {key: _batch(part, [each[key] for each in observations]) for key, part in space.parts.items()}
    if not space.dtype:
        return np.fromiter(observations, object, len(observations))
    batch = np.array(observations, space.dtype).reshape(len(observations), *space.shape)
    if batch.dtype.kind == "f" and np.isnan(batch).any():
        raise ValueError("An observation holds NaN.")
    return batch


def _illegal_rows(space: Space, actions: np.ndarray, masks: np.ndarray | None) -> list[int]:
    """Those with a choice that is outside the space, or masked."""
    if not space.sizes:
        return []
    if space.kind == "Discrete" and masks is not None and space.starts == (0,):
        # Every board game comes here, with too few rows for NumPy to pay.
        chosen = zip(actions.tolist(), masks.tolist(), strict=True)
        return [row for row, (move, mask) in enumerate(chosen) if not (0 <= move < len(mask) and mask[move])]
    choices = actions.reshape(len(actions), -1) - space.starts
    legal = (choices >= 0) & (choices < space.sizes)
    if masks is not None:
        firsts = np.cumsum(space.sizes) - space.sizes
        legal &= masks[np.arange(len(masks))[:, None], firsts + choices * legal]
    return [] if legal.all() else np.flatnonzero(~legal.all(axis=1)).tolist()


def _step_in_time(game: _Game, timeout: float) -> None:
    began = awake_seconds()
    game.instance.step(game.actions)
    game.seconds += awake_seconds() - began
    if game.seconds > timeout:
        raise TimeoutError(f"the episode's steps took more than --episode-timeout ({timeout:g} s)")


def _number(reward: Any) -> float:
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)
