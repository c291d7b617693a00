"""Environments in the styles that people write, between them using much of the language."""

import copy
import heapq
import itertools
import logging
import math
import random
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

logger = logging.getLogger(__name__)


class Move(IntEnum):
    UP = 0
    RIGHT = 1
    DOWN = 2
    LEFT = 3


DELTAS = {Move.UP: (-1, 0), Move.RIGHT: (0, 1), Move.DOWN: (1, 0), Move.LEFT: (0, -1)}
LAYOUT = ["#######", "#..#..#", "#.....#", "#.##..#", "#..~..#", "#######"]


class Dungeon(gym.Env):
    """Sets of tuples, an IntEnum, a search with a deque, and a Dict observation."""

    def __init__(self, coins=3):
        self.coin_count = coins
        self.walls = {(r, c) for r, row in enumerate(LAYOUT) for c, ch in enumerate(row) if ch == "#"}
        self.floor = set(itertools.product(range(6), range(7))) - self.walls
        self.action_space = spaces.Discrete(len(Move))
        self.observation_space = spaces.Dict(
            {
                "map": spaces.Box(0, 255, (6, 7), np.uint8),
                "key": spaces.Discrete(2),
                "far": spaces.Box(0, 99, (1,)),
            }
        )
        self.key = None

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        free = sorted(self.floor)
        picks = self.np_random.choice(len(free), size=self.coin_count + 2, replace=False)
        self.player, self.key, *coins = [free[i] for i in picks]
        self.coins = set(coins)
        self.visits = defaultdict(int)
        self.steps = 0
        return self._observe(), {"start": f"row {self.player[0]}"}

    def _distance(self):
        queue, seen = deque([(self.player, 0)]), {self.player}
        while queue:
            (r, c), d = queue.popleft()
            if (r, c) in self.coins:
                return d
            for dr, dc in DELTAS.values():
                if (near := (r + dr, c + dc)) not in self.walls and near not in seen:
                    seen.add(near)
                    queue.append((near, d + 1))
        return 0

    def _observe(self):
        picture = np.zeros((6, 7), np.uint8)
        for position in self.coins:
            picture[position] = 100
        picture[self.player] = 255
        return {"map": picture, "key": int(self.key is None), "far": np.array([self._distance()], np.float32)}

    def step(self, action):
        dr, dc = DELTAS[Move(action)]
        target = (self.player[0] + dr, self.player[1] + dc)
        if LAYOUT[target[0]][target[1]] != "#":
            self.player = target
        self.visits[self.player] += 1
        self.steps += 1
        reward = 0.1 / math.sqrt(self.visits[self.player])
        if self.player == self.key:
            self.key = None
            logger.debug("picked up the key at %s", self.player)
        if self.player in self.coins:
            self.coins.remove(self.player)
            reward += 1
        drowned = LAYOUT[self.player[0]][self.player[1]] == "~" and self.np_random.random() < 0.3
        info = {
            "is_success": not self.coins,
            "cause": "drowned" if drowned else "other",
            "seen": len(self.visits),
        }
        return self._observe(), reward, drowned or not self.coins, self.steps >= 60, info


@dataclass
class Order:
    quantity: int
    due: int
    is_rush: bool = False


@dataclass(frozen=True)
class Costs:
    holding: float = 0.1
    shortage: float = 2.0
    by_supplier: dict = field(default_factory=lambda: {"near": (1, 3.0), "far": (4, 1.5)})


class Shop(gym.Env):
    """Dataclasses in lists, dicts by name, and a history."""

    def __init__(self, costs=None):
        self.costs = costs or Costs()
        self.action_space = spaces.MultiDiscrete([5, 2])
        self.observation_space = spaces.Box(-np.inf, np.inf, (7,), np.float32)
        self.history = deque(maxlen=9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = (options or {}).get("stock", 10)
        self.orders, self.day = [], 0
        self.history.clear()
        self.totals = {"sold": 0, "lost": 0, "spent": 0.0}
        return self.observation, {}

    @property
    def observation(self):
        features = [self.stock / 20, sum(order.quantity for order in self.orders)]
        features.append(np.mean(self.history) if self.history else 0)
        features.extend(
            [np.std(list(self.history)) if len(self.history) > 1 else 0.0, math.sin(self.day / 7)]
        )
        features += [min((o.due - self.day for o in self.orders), default=-1), self.day % 7 >= 5]
        return np.array(features, dtype=np.float32)

    def step(self, action):
        amount, choice = action
        delay, price = self.costs.by_supplier[list(self.costs.by_supplier)[choice]]
        if amount:
            self.orders.append(
                Order(int(amount) * 3, self.day + delay + self.np_random.integers(0, 2), choice == 0)
            )
        for order in self.orders[:]:
            if order.due <= self.day:
                self.stock += order.quantity
                self.orders.remove(order)
        demand = max(0, round(self.np_random.normal(5 + 2 * np.sin(self.day), 2)))
        sold = min(demand, self.stock)
        self.stock -= sold
        self.history.append(demand)
        for name, value in (("sold", sold), ("lost", demand - sold), ("spent", price * amount)):
            self.totals[name] += value
        self.day += 1
        reward = (
            4 * sold
            - price * amount * 3
            - self.costs.holding * self.stock
            - self.costs.shortage * (demand - sold)
        )
        info = {
            **self.totals,
            "note": f"day {self.day}: {reward:.2f}",
            "rate": round(sold / max(demand, 1), 3),
        }
        return self.observation, float(reward), False, self.day >= 30, info


class Side(Enum):
    FLAT = auto()
    LONG = auto()
    SHORT = auto()


class Trade(NamedTuple):
    side: Side
    price: float
    at: int


class Trading(gym.Env):
    """Windows on a table of prices, an Enum, and a value that may be None."""

    def __init__(self, window=12):
        self.prices = (
            100 * np.exp(np.cumsum(np.random.default_rng(0).normal(0, 0.01, (3000, 2)), 0))
        ).astype(np.float32)
        self.window = window
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Box(-10, 10, (window + 2,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = int(self.np_random.integers(self.window + 1, len(self.prices) - 60))
        self.end = self.t + 50
        self.cash = 1000
        self.open = None
        self.values, self.trades = [self.cash], []
        return self._observe(), {}

    def _observe(self):
        close = self.prices[self.t - self.window - 1 : self.t, 0]
        returns = np.diff(np.log(close))
        gains = returns[returns > 0]
        strength = gains.mean() if gains.size else 0.0
        side = self.open.side.value if self.open else 0
        scaled = (returns - returns.mean()) / (returns.std() + 1e-8)
        return np.clip(np.concatenate([scaled, [strength, side]]), -10, 10).astype(np.float32)

    def step(self, action):
        price, wanted = self.prices[self.t, 0], list(Side)[action]
        if self.open is not None and self.open.side is not wanted:
            sign = 1 if self.open.side == Side.LONG else -1
            self.cash += sign * (price - self.open.price) - 0.001 * price
            self.trades.append({"side": self.open.side.name, "held": self.t - self.open.at})
            self.open = None
        if self.open is None and wanted != Side.FLAT:
            self.open = Trade(wanted, price, self.t)
        self.t += 1
        self.values.append(self.cash)
        info = {"trades": len(self.trades), "side": wanted.name.lower()}
        if done := self.t >= self.end:
            curve = np.array(self.values)
            info["drawdown"] = float(np.max(1 - curve / np.maximum.accumulate(curve)))
            info["sharpe"] = np.mean(np.diff(curve)) / (np.std(np.diff(curve)) + 1e-9) * np.sqrt(252)
        return self._observe(), np.log(self.values[-1] / self.values[-2]), False, done, info


@dataclass(order=True)
class Event:
    time: float
    number: int
    kind: str = field(compare=False)
    server: "Server | None" = field(default=None, compare=False)


class Server:
    __slots__ = ("queue", "rate", "served")

    def __init__(self, rate):
        self.rate = rate
        self.clear()

    def clear(self):
        self.queue, self.served = deque(), 0

    def __len__(self):
        return len(self.queue)


class MaskedQueues(gym.Env):
    """A heap of events, objects that point to each other, `match`, and action masks."""

    def __init__(self):
        self.servers = [Server(rate) for rate in (0.3, 0.5, 0.9)]
        self.action_space = spaces.Discrete(4)
        self.observation_space = spaces.MultiDiscrete([5] * 3)

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        self.now, self.events, self.ids = 0.0, [], itertools.count()
        for server in self.servers:
            server.clear()
        return self._observe(), {}

    def _observe(self):
        return np.array([len(server) for server in self.servers])

    def _schedule(self, mean, kind, server=None):
        heapq.heappush(
            self.events, Event(self.now + self.rng.exponential(mean), next(self.ids), kind, server)
        )

    def action_masks(self):
        return [len(server) < 4 for server in self.servers] + [True]

    def step(self, action):
        waited = 0
        try:
            server = self.servers[action]
        except IndexError:
            waited = 5
        else:
            server.queue.append(self.now)
            if len(server) == 1:
                self._schedule(1 / server.rate, "departure", server)
        self._schedule(0.7, "arrival")
        while True:
            event = heapq.heappop(self.events)
            self.now = event.time
            match event.kind:
                case "arrival":
                    break
                case "departure":
                    waited += self.now - event.server.queue.popleft()
                    event.server.served += 1
                    if event.server:
                        self._schedule(1 / event.server.rate, "departure", event.server)
        info = {f"served_{i}": server.served for i, server in enumerate(self.servers)}
        return self._observe(), -waited, self.now > 25, False, info


Obstacle = namedtuple("Obstacle", "x y radius")


class Robot(gym.Env):
    """float32 state, views, rotations, and rays against circles."""

    DT = 0.1

    def __init__(self):
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = spaces.Box(-np.inf, np.inf, (9,), np.float64)
        self.state = np.zeros(3, np.float32)
        self.position = self.state[:2]
        self.angles = np.linspace(-np.pi / 2, np.pi / 2, 5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = 0
        self.goal = self.np_random.uniform(-2, 2, size=2)
        self.obstacles = []
        while len(self.obstacles) < 3:
            x, y = self.np_random.uniform(-3, 3, 2)
            if math.hypot(x, y) > 1 and all(math.dist((x, y), o[:2]) > 1 for o in self.obstacles):
                self.obstacles.append(Obstacle(x, y, radius=0.4))
        self.last = np.zeros(2)
        return self._observe(), {}

    @staticmethod
    def _wrapped(angle):
        return (angle + np.pi) % (2 * np.pi) - np.pi

    def _ray(self, angle):
        direction, nearest = np.array([np.cos(angle), np.sin(angle)]), float("inf")
        for x, y, radius in self.obstacles:
            offset = np.array([x, y]) - self.position
            along = np.dot(offset, direction)
            if along > 0 and (gap := offset @ offset - along**2) < radius**2:
                nearest = min(nearest, along - np.sqrt(radius**2 - gap))
        return min(nearest, 3.0)

    def _observe(self):
        c, s = math.cos(self.state[2]), math.sin(self.state[2])
        ahead = np.array([[c, s], [-s, c]]) @ (self.goal - self.position)
        rays = [self._ray(self.state[2] + angle) for angle in self.angles]
        return np.r_[ahead, np.arctan2(ahead[1], ahead[0]), np.linalg.norm(ahead), rays]

    def step(self, action):
        assert self.action_space.contains(action), f"bad action {action}"
        speed, turn = smoothed = 0.7 * action + 0.3 * self.last
        self.last = smoothed.copy()
        self.position += self.DT * 3 * speed * np.array([np.cos(self.state[2]), np.sin(self.state[2])])
        self.state[2] = self._wrapped(self.state[2] + turn * self.DT * 4)
        distance = np.linalg.norm(self.goal - self.position)
        crashed = any(np.hypot(*(self.position - (o.x, o.y))) < o.radius for o in self.obstacles)
        reward = -np.tanh(distance) - 0.01 * np.sum(np.square(action)) - 10 * crashed
        return self._observe(), reward, crashed or distance < 0.3, False, dict(is_success=distance < 0.3)  # noqa: C408


RANKS = ["2", "3", "4", "5", "6", "7", "8", "9", "10", "J", "Q", "K", "A"]


class Card:
    def __init__(self, rank, suit):
        self.rank, self.suit = rank, suit

    @property
    def value(self):
        return int(self.rank) if self.rank.isdigit() else 11 if self.rank == "A" else 10

    def __repr__(self):
        return f"{self.rank}{self.suit}"


class Cards(gym.Env):
    """Objects with strings, `random.Random`, a Counter, and a Tuple observation."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Tuple((spaces.Discrete(60), spaces.Discrete(5), spaces.MultiBinary(4)))

    def reset(self, seed=None, options=None):
        self.rng = random.Random(seed)
        self.deck = [Card(rank, suit) for suit in "SHDC" for rank in RANKS]
        self.rng.shuffle(self.deck)
        self.hands = {name: [self.deck.pop() for _ in range(3)] for name in ("me", "rival")}
        self.__rounds = 0
        return self._observe(), {}

    def _observe(self):
        hand = self.hands["me"]
        most = Counter(card.suit for card in hand).most_common(1)[0][1]
        return (
            sum(c.value for c in hand),
            most,
            np.array([any(c.suit == s for c in hand) for s in "SHDC"], np.int8),
        )

    def step(self, action):
        mine, theirs = self.hands["me"], self.hands["rival"]
        mine.sort(key=lambda card: (RANKS.index(card.rank), card.suit))
        played = mine.pop(action)
        following = [card for card in theirs if card.suit == played.suit]
        answer = max(following, key=lambda card: card.value) if following else self.rng.choice(theirs)
        theirs.remove(answer)
        for hand in self.hands.values():
            hand.append(self.deck.pop(0))
        self.__rounds += 1
        reward = -1 if following and answer.value > played.value else 1
        info = {
            "hand": [str(card) for card in mine],
            "suit": played.suit,
            "log": ", ".join(map(repr, theirs)),
        }
        return self._observe(), reward, self.__rounds == 8, False, info


class Tiles(gym.Env):
    """Nested lists, deep copies, recursion, and the global generators."""

    action_space = spaces.Discrete(4)
    observation_space = spaces.Box(0, 2048, (3, 3), np.int32)

    def reset(self, seed=None, options=None):
        self.board = [[0] * 3 for _ in range(3)]
        self._spawn()
        return np.array(self.board), {}

    def _spawn(self):
        r, c = random.choice([(r, c) for r in range(3) for c in range(3) if not self.board[r][c]])
        self.board[r][c] = 2 if np.random.rand() < 0.9 else 4

    def _merged(self, tiles):
        if len(tiles) < 2:
            return tiles
        if tiles[0] == tiles[1]:
            return [2 * tiles[0], *self._merged(tiles[2:])]
        return tiles[:1] + self._merged(tiles[1:])

    def step(self, action):
        before = copy.deepcopy(self.board)
        for turn in range(4):
            if turn == action:
                rows = [self._merged([tile for tile in row if tile]) for row in self.board]
                self.board = [row + [0] * (3 - len(row)) for row in rows]
            self.board = [list(row) for row in zip(*self.board[::-1], strict=True)]
        if moved := self.board != before:
            self._spawn()
        return np.array(self.board), max(map(max, self.board)) * moved, all(map(all, self.board)), False, {}


class Flaky(gym.Env):
    """Rare paths that do not compile, raise, overflow or give NaN."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-9, 9, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.total, self.t = 1, 0
        return [0.0], {}

    def step(self, action):
        self.t += 1
        draw, reward = self.np_random.random(), float(action)
        if draw < 0.004:
            reward = float(np.fft.fft([draw, 1])[0].real)
        elif draw < 0.008:
            self.total *= 10**18
        elif draw < 0.012:
            reward = 1 / (self.t - self.t)
        elif draw < 0.016:
            return [math.nan], 0.0, False, False, {}
        return [draw], reward + self.total * 100 % 7, self.t == 10, False, {"cost": draw}


def wrapped_cartpole():
    """Gymnasium's usual wrappers, with the checks that `make` adds."""
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"))
    env = gym.wrappers.TransformReward(gym.wrappers.StickyAction(env, 0.2), lambda reward: reward / 3)
    env = gym.wrappers.TimeAwareObservation(gym.wrappers.DelayObservation(env, 2))
    return gym.wrappers.FlattenObservation(gym.wrappers.FrameStackObservation(env, 3))


def wrapped_pendulum():
    env = gym.wrappers.ClipAction(gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), -1.0, 1.0))
    env = gym.wrappers.DtypeObservation(gym.wrappers.RescaleObservation(env, 0.0, 1.0), np.float64)
    return gym.wrappers.ClipReward(gym.wrappers.MaxAndSkipObservation(env, 2), -5, 0)


def flat_dungeon():
    return gym.wrappers.FlattenObservation(gym.wrappers.FilterObservation(Dungeon(), ["key", "far"]))


def monitored_shop():
    from stable_baselines3.common.monitor import Monitor

    return gym.wrappers.TransformReward(Monitor(Shop(), info_keywords=("sold",)), lambda reward: reward / 10)
