"""The agents and environments that are timed, and the settings that each peer may choose from."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workload:
    title: str
    env: str
    """For Gymnasium."""
    agent: str
    """The RL Zoo's folder, or the name of an agent that `making.py` makes."""
    first_episodes: int
    """A short run, from which the length of the timed ones is worked out."""
    sizes: tuple[int, ...]
    """The numbers of environments that a peer tries."""
    envpool: str | None = None
    gymnax: bool = False
    compiled: bool = False
    """Whether farm plays it without Python."""
    length: float = 1
    """Of farm's runs, as a multiple of `--seconds`."""
    engine: str = "auto"
    in_python: "Workload | None" = None
    """The same on another engine, to time beside the same peers."""

    @property
    def is_atari(self) -> bool:
        return "NoFrameskip" in self.env


@dataclass(frozen=True)
class Agent:
    workload: Workload
    model: Path
    statistics: Path | None = None
    flags: tuple[str, ...] = ()
    """What `farm eval` needs besides the model."""

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.model, *self.flags, "--engine", self.workload.engine)


def _classic(env: str, first_episodes: int) -> Workload:
    title = f"{env.partition('-')[0]}, PPO"
    return Workload(title, env, f"ppo/{env}_1", first_episodes, (64, 256), env, gymnax=True, compiled=True)


_WAREHOUSE = ("benchmarks.peers.warehouse:Warehouse-v0", "warehouse")
WORKLOADS = {
    "own": Workload(
        "Your own environment, compiled",
        *_WAREHOUSE,
        400_000,
        (64, 256),
        compiled=True,
        in_python=Workload("The same, left in Python", *_WAREHOUSE, 5000, (), engine="gymnasium"),
    ),
    "cartpole": _classic("CartPole-v1", 100_000),
    "acrobot": _classic("Acrobot-v1", 400_000),
    "mountaincar": _classic("MountainCar-v0", 400_000),
    "pendulum": _classic("Pendulum-v1", 200_000),
    "lunarlander": Workload(
        "LunarLander, PPO", "LunarLander-v3", "ppo/LunarLander-v2_1", 1000, (32, 96), "LunarLander-v3"
    ),
    "halfcheetah": Workload(
        "HalfCheetah, SAC", "HalfCheetah-v5", "sac/HalfCheetah-v3_1", 64, (32, 64), "HalfCheetah-v5"
    ),
    "atari": Workload(
        "Pong, CNN", "PongNoFrameskip-v4", "ppo/PongNoFrameskip-v4_1", 32, (8, 16), "Pong-v5", length=1.5
    ),
}
