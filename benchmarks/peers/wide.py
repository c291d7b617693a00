"""The kernel against OpenBLAS on the Zoo's wide policies. It runs alone, to give OpenBLAS one thread."""

from benchmarks import kernel  # isort: skip (it sets up OpenBLAS, so it comes before NumPy)

import sys
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.peers.figures import Comparison, Figure, Row
from benchmarks.peers.meter import PARTS
from farm.envs.backends.python import GymnasiumBackend
from farm.helper import Helper
from farm.kernels.network import Network
from farm.policies.checkpoints import find_policies
from farm.policies.runtimes.native import KernelActor
from farm.policies.sources import policy_files, prepare_policy

AGENTS = {"SAC": "sac/HalfCheetah-v3_1", "DQN": "dqn/MountainCar-v0_1"}


def compare(name: str, network: Network) -> Comparison:
    """farm's whole `act`, against the bare matrix products in whichever memory layout is quicker."""
    rows = np.arange(GymnasiumBackend.slots)
    observations = np.random.default_rng(0).standard_normal(
        (len(rows), *network.observations.shape), np.float32
    )
    act = partial(KernelActor(network, deterministic=True).act, rows, observations, None, rows, rows)
    timings = [
        kernel.seconds_per_call(0.3, act, *kernel.bare_products(network, len(rows))) for _ in range(PARTS)
    ]
    work = len(rows) * kernel.flops(network) / 1e9
    ours = Figure("farm", [work / times[0] for times in timings], "GFLOP/s")
    theirs = Figure("OpenBLAS", [work / min(times[1:]) for times in timings], "GFLOP/s")
    widths = "-".join(str(len(layer.bias)) for layer in network.layers[:-1])
    title = f"Kernel, {name} {widths}, {len(rows)} rows"
    return Comparison(title, ours, theirs)


def main() -> None:
    with Helper() as helper:
        found = find_policies([str(Path(sys.argv[1], folder)) for folder in AGENTS.values()])
        files = [policy_files(prepare_policy(each, helper), helper)["network"] for each in found]
    networks = [Network.load(Path(file.path)) for file in files]
    row = Row(comparisons=list(map(compare, AGENTS, networks)))
    print(msgspec.json.encode(row).decode())


if __name__ == "__main__":
    main()
