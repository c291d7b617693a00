"""Small games whose best responses are known, and rollout folders for them."""

import os
from pathlib import Path

import numpy as np
import yaml
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Toy(ParallelEnv):
    metadata = {"name": "toy"}
    possible_agents = ("learner_0", "rival_0")
    steps = 1
    seen = spaces.Box(0, 1, (1,))
    moves = spaces.Discrete(3)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.last = list(self.possible_agents), 0, {}
        self.rng = np.random.default_rng(seed)
        return {agent: self.observe(agent) for agent in self.agents}, {agent: {} for agent in self.agents}

    def step(self, actions):
        agents, self.last = self.agents, actions
        self.time += 1
        rewards = {agent: self.reward(agent, actions) for agent in agents}
        ended = {agent: self.ends(agent) for agent in agents}
        self.agents = [agent for agent in agents if not ended[agent]]
        seen = {agent: self.observe(agent) for agent in agents}
        return seen, rewards, ended, dict.fromkeys(agents, False), {agent: {} for agent in agents}

    def observe(self, agent):
        return np.zeros(1, np.float32)

    def ends(self, agent):
        return self.time == self.steps

    def other(self, agent):
        return self.possible_agents[1 - self.possible_agents.index(agent)]


class RockPaperScissors(Toy):
    def __init__(self, agents=Toy.possible_agents, trap=None):
        """While the file `trap` says so, a game raises, or its process dies at the 500th and clears it."""
        self.possible_agents, self.trap = list(agents), trap and Path(trap)

    def reward(self, agent, actions):
        if order := self.order():
            RockPaperScissors.played += 1
            if order == "raise":
                raise RuntimeError("out of scissors")
            if self.played == 500:
                self.trap.unlink(missing_ok=True)
                os._exit(9)
        return (actions[agent] - actions[self.other(agent)] + 1) % 3 - 1

    def order(self):
        """Read once, since another worker may clear the trap at any moment."""
        try:
            return self.trap and self.trap.read_text()
        except FileNotFoundError:
            return None

    played = 0


class Dilemma(Toy):
    """Five rounds of the prisoner's dilemma. An agent sees whether the other just defected, and the round."""

    steps, seen, moves = 5, spaces.Box(0, 1, (7,)), spaces.Discrete(2)

    def observe(self, agent):
        return np.array([self.last.get(self.other(agent), 0), *np.eye(6)[self.time]], np.float32)

    def reward(self, agent, actions):
        return [[3, 0], [5, 1]][actions[agent]][actions[self.other(agent)]]


class Survival(Toy):
    """A point for each step. An agent leaves when it plays anything but 0."""

    steps = 4

    def ends(self, agent):
        return self.time == self.steps or self.last[agent] != 0

    def reward(self, agent, actions):
        return 1


class Aiming(Toy):
    """Mixed actions: a point for the best legal door, which is 1, less the squared miss of a target."""

    possible_agents = ("archer",)
    seen = spaces.Dict(observation=spaces.Box(-1, 1, (1,)), action_mask=spaces.MultiBinary(3))
    moves = spaces.Dict(door=spaces.Discrete(3, start=5), aim=spaces.Box(-1, 1, (1,)))

    def observe(self, agent):
        self.target = self.rng.uniform(-0.5, 0.5, 1).astype(np.float32)
        return {"observation": self.target, "action_mask": np.array([1, 1, 0], np.int8)}

    def reward(self, agent, actions):
        assert self.moves.contains(actions[agent]) and actions[agent]["door"] != 7
        return (actions[agent]["door"] == 6) - float((actions[agent]["aim"] - self.target)[0]) ** 2


class Careless(Toy):
    def reward(self, agent, actions):
        return np.random.default_rng().random()


class Endless(Toy):
    possible_agents, steps = ("learner_0",), None

    def reward(self, agent, actions):
        return 0


class Mismatched(Careless):
    possible_agents = ("twin_0", "twin_1")

    def action_space(self, agent):
        return spaces.Discrete(2 + int(agent[-1]))


def mixture(chances, inputs=1):
    """The weights of a policy that plays these chances whatever it sees."""
    import torch

    shapes = {"fc1": (128, inputs), "fc2": (128, 128), "fc3": (len(chances), 128), "fc4": (1, 128)}
    weights = {f"{name}.weight": torch.zeros(shape) for name, shape in shapes.items()}
    weights |= {f"{name}.bias": torch.zeros(shape[0]) for name, shape in shapes.items()}
    return weights | {"fc3.bias": torch.tensor(chances).log()}


def tit_for_tat():
    weights = mixture([1.0, 1e-13], 7)
    weights["fc1.weight"][0, 0] = weights["fc2.weight"][0, 0] = 1
    weights["fc3.weight"][1, 0] = 60
    return weights


def write_rollout(folder, game, policies, **hparams):
    """`policies` has weights by the file's stem, such as `rival_policy_0`."""
    import torch

    (folder / "saved_models").mkdir(parents=True)
    (folder / "hparams.yaml").write_text(yaml.safe_dump({"game": f"{__name__}:{game}", **hparams}))
    for stem, weights in policies.items():
        torch.save(weights, folder / "saved_models" / f"{stem}.pt")
    return folder


def rock_paper_scissors(folder, **hparams):
    """A uniform learner. Its rival plays (0.5, 0.3, 0.2) at checkpoint 0, and is uniform at the latest."""
    policies = dict.fromkeys(
        ("learner_policy_0", "learner_policy_latest", "rival_policy_latest"), mixture([1 / 3] * 3)
    )
    return write_rollout(
        folder, "RockPaperScissors", policies | {"rival_policy_0": mixture([0.5, 0.3, 0.2])}, **hparams
    )


class Relay(AECEnv):
    """Turn-based, with chance. Each move pays the mover and the one before; `late_0` joins and leaves."""

    metadata = {"name": "relay"}
    possible_agents = ("runner_0", "runner_1", "late_0")

    def observation_space(self, agent):
        return spaces.Box(-10, 10, (3,))

    def action_space(self, agent):
        return spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.before = np.random.default_rng(seed), 0, None
        self.agents, self.rewards, self._cumulative_rewards = [], {}, {}
        self.terminations, self.truncations, self.infos = {}, {}, {}
        self.join("runner_0")
        self.join("runner_1")
        self.joins_at = self.rng.integers(2, 18)
        self.choose_mover()

    def join(self, agent):
        self.agents.append(agent)
        self.rewards[agent] = self._cumulative_rewards[agent] = 0.0
        self.terminations[agent] = self.truncations[agent] = False
        self.infos[agent] = {}

    def choose_mover(self):
        self.agent_selection = self.rng.choice(
            [each for each in self.agents if not self.terminations[each]]
        ).item()
        self.shown = self.rng.normal(2, 3, 3).astype(np.float32)
        self.infos[self.agent_selection] = {"time": self.time}

    def observe(self, agent):
        return self.shown

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        self._clear_rewards()
        self._cumulative_rewards[agent] = 0.0
        self.rewards[agent] = float(action)
        if self.before in self.agents:
            self.rewards[self.before] += 0.25 * (action + 1)
        self._accumulate_rewards()
        self.time, self.before = self.time + 1, agent
        if self.time == self.joins_at:
            self.join("late_0")
        if agent == "late_0" and action >= 2:
            self.terminations[agent] = True
        if self.time == 14:
            self.truncations = dict.fromkeys(self.agents, True)
        self.choose_mover()
        self._deads_step_first()
        return None


class Shifts(Toy):
    """Parallel, with masks in its infos. `rival_0` joins after the first step, and leaves when it plays 0."""

    steps, seen = 6, spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        observations, _ = super().reset(seed)
        self.agents = ["learner_0"]
        return observations, self.masks(self.agents)

    def step(self, actions):
        assert all(self.legal[agent][action] for agent, action in actions.items())
        observations, rewards, ended, cut, _ = super().step(actions)
        if self.time == 1:
            self.agents = self.possible_agents[:]
            observations["rival_0"] = self.observe("rival_0")
        return observations, rewards, ended, cut, self.masks(observations)

    def masks(self, agents):
        self.legal = {agent: self.rng.permutation([1, 1, 0]).astype(np.int8) for agent in agents}
        return {agent: {"action_mask": self.legal[agent]} for agent in agents}

    def observe(self, agent):
        return self.rng.uniform(-1, 1, 2).astype(np.float32)

    def ends(self, agent):
        return self.time == self.steps or (agent == "rival_0" and self.last[agent] == 0)

    def reward(self, agent, actions):
        return actions[agent] + 0.1 * len(actions)


class Scripted:
    """An agent with `batched_step` that always makes one move."""

    move = 0

    def __init__(self, num_envs, num_actions):
        pass

    def batched_step(self, observations, rewards, dones, infos):
        return [self.choose(observation) for observation in observations]

    def choose(self, observation):
        return self.move


class Rock(Scripted):
    move = 0


class Paper(Scripted):
    move = 1


class Scissors(Scripted):
    move = 2


class Outside(Scripted):
    move = 99


class FirstLegal(Scripted):
    def choose(self, observation):
        return observation["action_mask"].argmax()


class Faulty(FirstLegal):
    def choose(self, observation):
        if observation["observation"].sum() > 1:
            raise KeyError("out of book")
        return super().choose(observation)


class Dying(FirstLegal):
    def choose(self, observation):
        if observation["observation"].sum() > 1:
            os._exit(9)
        return super().choose(observation)


class Duel(Toy):
    """A move is a strength, in hundreds of Elo points. The first seat has 50 more, and the seed decides."""

    possible_agents = ("player_0", "player_1")

    def step(self, actions):
        lead = 100 * (actions["player_0"] - actions["player_1"]) + 50
        self.winner = self.possible_agents[self.rng.random() > 1 / (1 + 10 ** (-lead / 400))]
        return super().step(actions)

    def reward(self, agent, actions):
        return 1 if agent == self.winner else -1


class Auction(Toy):
    """Each earns its own move, and some noise. With `shared`, each earns the total."""

    def __init__(self, agents=("a", "b", "c"), shared=False):
        self.possible_agents, self.shared = list(agents), shared

    def reward(self, agent, actions):
        return sum(actions.values()) if self.shared else actions[agent] + self.rng.random() / 2


class Tiring(Toy):
    """It counts its games, and never clears the count."""

    games = 0

    def reward(self, agent, actions):
        self.games += 1
        return self.games
