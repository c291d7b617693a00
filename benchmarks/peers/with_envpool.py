"""EnvPool with SB3's `predict`."""

from functools import partial
from typing import Any

import envpool
import torch

from benchmarks.peers.figures import Figure
from benchmarks.peers.meter import CORES, Meter, at_its_best
from benchmarks.peers.stock import Policy
from benchmarks.peers.workloads import Agent


def measure(agent: Agent, seconds: float) -> Figure:
    workload, policy = agent.workload, Policy(agent)

    def run(size: int, batch: int, threads: int, seconds: float, scored: bool) -> Any:
        torch.set_num_threads(threads)
        pool = envpool.make_gymnasium(
            workload.envpool, num_envs=size, batch_size=batch, num_threads=CORES, seed=0
        )
        meter = Meter(size, seconds, scored)
        pool.async_reset()
        while True:
            observations, rewards, terminated, truncated, info = pool.recv()
            if not meter.goes_on(rewards, terminated | truncated, info["env_id"]):
                return meter.reading()
            pool.send(policy.predict(observations)[0], info["env_id"])

    # With half the environments in a batch, the other half steps while `predict` runs.
    growth = 16 if workload.gymnax else 1 if workload.is_atari else 2
    settings = {
        f"envs {size}, batch {batch}, torch threads {threads}": partial(run, size, batch, threads)
        for size in (growth * each for each in workload.sizes)
        for batch, threads in ((size, 1), (size, CORES), (size // 2, 1))
    }
    return at_its_best("EnvPool", settings, seconds)
