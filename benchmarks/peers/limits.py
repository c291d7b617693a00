"""The cores' own speed, as the limit of a compiled loop."""

import statistics

from benchmarks.kernel import peak_flops
from benchmarks.peers.figures import Figure
from benchmarks.peers.meter import CORES, PARTS
from benchmarks.peers.stock import Policy
from benchmarks.peers.workloads import Agent
from benchmarks.timing import figure


def flop_limit(agent: Agent) -> Figure:
    """As if a step were nothing but the network's multiplications and additions."""
    policy = Policy(agent).model.policy
    flops = sum(
        2 * each.weight.numel() for each in (*policy.mlp_extractor.policy_net[::2], policy.action_net)
    )
    peaks = [peak_flops(0.2) for _ in range(PARTS)]
    setting = f"{CORES} cores of {figure(statistics.median(peaks) / 1e9)} GFLOP/s"
    return Figure("FLOP limit", [CORES * peak / flops for peak in peaks], "steps/s", setting)
