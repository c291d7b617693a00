"""Times the compiled path on one core, with synthetic weights, against OpenBLAS and the core's FMA limit.

    python benchmarks/kernel.py [--seconds 0.3]

Figures are medians of CPU time. Kernel and peer take turns, so that they share any noise.
"""

import os

# OpenBLAS reads these on import. It is to have one thread, and to pick its own best code.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import gymnasium
import numpy as np

from farm.envs.backends.classic.fused import FusedLoop
from farm.kernels.codegen import cpu
from farm.kernels.codegen.flow import Variable, loop
from farm.kernels.codegen.kernel import Kernel
from farm.kernels.codegen.memory import Array, Pointer
from farm.kernels.codegen.values import Value, fma
from farm.kernels.network import Activation, Head, Layer, Network
from farm.policies.runtimes.native import KernelActor
from farm.spaces import Space

ROUNDS = 5
CHAINS = 12
ENVIRONMENTS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]
FIRST_EPISODE = """
import numpy as np, time
start = time.process_time()
from farm.spaces import Space
from farm.kernels.network import Head, Layer, Network
from farm.envs.backends.classic.fused import FusedLoop
layer = Layer(np.ones((2, 4), np.float32), np.ones(2, np.float32))
head = Head("categorical", Space("Discrete", (), "int64", sizes=(2,), starts=(0,)))
FusedLoop("CartPole-v1", {}, Network(Space("Box", (4,)), (layer,), head), None, True, 500).run(np.arange(1))
"""
IMPORT_NUMBA = "import numpy, time\nstart = time.process_time()\nimport numba\n"
REPORT_COST = """
seconds = time.process_time() - start
import psutil
print(f"{seconds:.2f} s, {psutil.Process().memory_info().rss / 1e6:.0f} MB")
"""


def seconds_per_call(seconds: float, *calls: Callable[[], object]) -> list[float]:
    timings: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, times in zip(calls, timings, strict=True):
            call()
            start, count, burst = time.process_time(), 0, 1
            while time.process_time() - start < seconds / ROUNDS:
                for _ in range(burst):
                    call()
                count, burst = count + burst, min(2 * burst, 64)
            times.append((time.process_time() - start) / count)
    return [statistics.median(times) for times in timings]


def _independent_fmas(values: Pointer, count: Value) -> None:
    factor = values.load()
    totals = [Variable(factor + chain) for chain in range(CHAINS)]
    for _ in loop(count):
        for total in totals:
            total.set(fma(factor, factor, total))
    values.store(0, sum(totals[1:], totals[0]))


def peak_flops(seconds: float) -> float:
    """The best short burst, since a shared core's speed wanders."""
    kernel, count = Kernel(_independent_fmas, [Array(np.float32), int]), 1_000_000
    burst = partial(kernel.call, np.zeros(cpu.LANES, np.float32), count)
    bursts = timeit.repeat(burst, number=1, repeat=max(20, int(1000 * seconds)))
    return 2 * cpu.LANES * CHAINS * count / min(bursts)


def synthetic_network(widths: list[int], activation: Activation, actions: Space) -> Network:
    rng = np.random.default_rng(0)
    activations: list[Activation] = [*[activation] * (len(widths) - 2), "identity"]
    layers = [
        Layer(rng.standard_normal((out, size), np.float32) / size**0.5, np.zeros(out, np.float32), name)
        for (size, out), name in zip(pairwise(widths), activations, strict=True)
    ]
    head = Head("categorical" if actions.sizes else "gaussian", actions, np.ones(widths[-1], np.float32))
    return Network(Space("Box", (widths[0],), "float32"), tuple(layers), head)


def flops(network: Network) -> int:
    return 2 * sum(layer.weight.size for layer in network.layers)


def bare_products(network: Network, rows: int) -> list[Callable[[], object]]:
    """OpenBLAS's matrix products alone, with no bias or activation, in both memory layouts."""

    def multiply(triples: list[tuple[np.ndarray, ...]]) -> None:
        for left, right, out in triples:
            np.dot(left, right, out)

    ones = partial(np.ones, dtype=np.float32)
    weights = [layer.weight for layer in network.layers]
    by_row = [(ones((rows, w.shape[1])), w.T.copy(), ones((rows, len(w)))) for w in weights]
    by_column = [(w, ones((w.shape[1], rows)), ones((len(w), rows))) for w in weights]
    return [partial(multiply, by_row), partial(multiply, by_column)]


def compare_dense(seconds: float, peak: float) -> None:
    print("\nKernelActor.act, whole, against OpenBLAS's bare products")
    print(f"{'network':<20}{'rows':>6}{'µs':>9}{'GFLOP/s':>9}{'of peak':>9}{'of OpenBLAS':>13}")
    cases: list[tuple[list[int], Activation]] = [([17, 256, 256, 6], "relu"), ([8, 64, 64, 4], "tanh")]
    for widths, activation in cases:
        actions = Space("Box", (widths[-1],), "float32", ("-1",), ("1",))
        network = synthetic_network(widths, activation, actions)
        actor, name = KernelActor(network, deterministic=True), f"{'-'.join(map(str, widths))} {activation}"
        for rows in (1, 4, 8, 16, 32, 64, 256, 1024):
            slots = np.arange(rows)
            observations = np.random.default_rng(0).standard_normal((rows, widths[0]), np.float32)
            act = partial(actor.act, slots, observations, None, slots, slots)
            ours, *theirs = seconds_per_call(seconds, act, *bare_products(network, rows))
            rate = rows * flops(network) / ours
            shares = f"{rate / peak:>9.0%}{min(theirs) / ours:>13.0%}"
            print(f"{name:<20}{rows:>6}{ours * 1e6:>9.1f}{rate / 1e9:>9.1f}{shares}")


def time_fused(seconds: float, peak: float) -> None:
    print("\nFusedLoop with 64-64 tanh, in millions of steps a second")
    print(f"{'environment':<26}{'greedy':>8}{'of peak':>9}{'sampled':>9}{'new loop, 8 episodes':>22}")
    for env_id in ENVIRONMENTS:
        with gymnasium.make(env_id) as env:
            inputs, actions = Space.of(env.observation_space).shape[0], Space.of(env.action_space)
        network = synthetic_network([inputs, 64, 64, sum(actions.sizes) or 1], "tanh", actions)
        rates = []
        for deterministic, episodes in ((True, 960), (False, 960), (True, 8)):
            run = partial(run_new_loop, env_id, network, deterministic, episodes)
            rates.append(run() / seconds_per_call(seconds, run)[0])
        greedy, sampled, few = (rate / 1e6 for rate in rates)
        print(
            f"{env_id:<26}{greedy:>8.1f}{rates[0] * flops(network) / peak:>9.0%}{sampled:>9.1f}{few:>22.1f}"
        )


def run_new_loop(env_id: str, network: Network, deterministic: bool, episodes: int) -> int:
    return int(FusedLoop(env_id, {}, network, None, deterministic, 200).run(np.arange(episodes))[1].sum())


def time_start_up() -> None:
    print("\nA fresh process, after importing NumPy")
    cases = {
        "first episode, cold": FIRST_EPISODE,
        "first episode, warm": FIRST_EPISODE,
        "import numba": IMPORT_NUMBA,
    }
    with tempfile.TemporaryDirectory() as cache:
        for name, script in cases.items():
            command = [sys.executable, "-c", script + REPORT_COST]
            cost = subprocess.check_output(command, env={**os.environ, "FARM_CACHE": cache}, text=True)
            print(f"{name:<26}{cost.strip()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=0.3, help="CPU time for each figure")
    seconds = parser.parse_args().seconds
    peak = peak_flops(seconds)
    print(f"{cpu.NAME}, {cpu.LANES} lanes: at most {peak / 1e9:.0f} GFLOP/s")
    compare_dense(seconds, peak)
    time_fused(seconds, peak)
    time_start_up()


if __name__ == "__main__":
    main()
