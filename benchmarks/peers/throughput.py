"""Steps a second, for farm and every peer that can run a workload."""

import dataclasses
from collections import defaultdict

from msgspec.structs import replace

from benchmarks.peers.bench import Bench, apart
from benchmarks.peers.figures import Comparison, Figure, Row, Score, Throughput
from benchmarks.peers.meter import CORES
from benchmarks.peers.workloads import Agent, Workload
from benchmarks.timing import Timed, figure

_ATARI_FRAMES_A_STEP = 4


def throughput(workload: Workload, bench: Bench) -> Row:
    agent = bench.agent(workload)
    variants = [agent]
    if workload.in_python:
        variants.append(dataclasses.replace(agent, workload=workload.in_python))
    counts = [episodes_for(each, bench, bench.seconds * workload.length) for each in variants]
    peers = ["with_sb3:one_env", "with_sb3:dummy_vec_env", "with_sb3:subproc_vec_env", "with_ray:measure"]
    peers += ["with_envpool:measure"] * bool(workload.envpool) + ["with_gymnax:measure"] * workload.gymnax
    turns = 2 * peers
    runs: list[list[Timed]] = [[] for _ in variants]
    measured = defaultdict(list)
    # farm's runs are spread among the peers', so that both meet the machine's slow spells.
    for repeat in range(bench.repeats):
        for each, episodes, timed in zip(variants, counts, runs, strict=True):
            timed.append(bench.farm(*each.arguments, "--episodes", episodes))
        for name in turns[repeat * len(turns) // bench.repeats : (repeat + 1) * len(turns) // bench.repeats]:
            measured[name].append(apart(name, agent, bench.peer_seconds))
    # A peer's run is short, and one slow spell of the machine would flatter farm.
    fastest = [max(measured[name], key=lambda each: each.median) for name in peers]
    lines = []
    for each, timed in zip(variants, runs, strict=True):
        ours = farm_figure("farm", workload, timed)
        others = [replace(peer, expected=ours.score) for peer in fastest]
        lines.append(Throughput(each.workload.title, ours, others, _limit(each, bench)))
    return Row(throughputs=lines)


def _limit(agent: Agent, bench: Bench) -> Figure:
    if agent.workload.compiled:
        return apart("limits:flop_limit", agent)
    return apart("playing:bare_loop", agent, 2 * bench.peer_seconds)


def episodes_for(agent: Agent, bench: Bench, seconds: float) -> int:
    """About how many take this long. Finding out also warms farm's caches."""
    least, first = 8 * CORES, agent.workload.first_episodes
    _, taken, start = (bench.farm(*agent.arguments, "--episodes", n).seconds for n in (1, first, 1))
    wanted = (seconds - start) * first / max(taken - start, taken / 3)
    return max(1, round(wanted / least)) * least


def farm_figure(name: str, workload: Workload, runs: list[Timed]) -> Figure:
    # The emulator's frames are farm's steps, as they are Monitor's.
    frames = _ATARI_FRAMES_A_STEP if workload.is_atari else 1
    result = runs[0].json["results"][0]
    setting = f"{result['episodes']:,} episodes in {figure(runs[0].seconds)} s"
    score = Score(result["mean"], result["std"], result["episodes"])
    return Figure(name, [run.json["steps"] / frames / run.seconds for run in runs], "steps/s", setting, score)


def two_workers(workload: Workload, bench: Bench) -> Row:
    agent = bench.agent(workload)
    episodes = episodes_for(agent, bench, bench.seconds * 2 / CORES)
    runs = [
        [bench.farm(*agent.arguments, "--episodes", episodes, "--workers", n) for n in (2, 1)]
        for _ in range(bench.repeats)
    ]
    two, one = (
        farm_figure(name, workload, list(timed))
        for name, timed in zip(("2 workers", "1 worker"), zip(*runs, strict=True), strict=True)
    )
    return Row(comparisons=[Comparison(workload.title, two, one)])
