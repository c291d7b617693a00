"""The rows that time whole commands in seconds: start-up, many checkpoints and very many episodes."""

import statistics
import sys
import tempfile
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.peers.bench import ROOT, Bench, apart
from benchmarks.peers.figures import Comparison, Figure, Row, Score
from benchmarks.peers.workloads import WORKLOADS
from benchmarks.timing import FARM, Timed, time_command

CHECKPOINTS, EPISODES_EACH = 100, 100
_ENV = "CartPole-v1"
_SIZES = {"Ten million": 10**7, "One million": 10**6}


def wide_policies(bench: Bench) -> Row:
    timed = time_command(
        sys.executable,
        "-m",
        "benchmarks.peers.wide",
        bench.zoo,
        cwd=ROOT,
        FARM_CACHE=str(bench.scratch / "cache"),
    )
    return msgspec.json.decode(timed.output, type=Row)


def start_up(bench: Bench) -> Row:
    """Cold is with an empty cache of farm's. Python's bytecode and the system's page cache stay warm."""
    model = bench.agent(WORKLOADS["cartpole"]).model
    runs = []
    for repeat in range(bench.repeats + 1):
        cold, warm = (bench.farm(model, cache=f"start-up-{repeat}") for _ in range(2))
        runs.append([warm, cold, time_command(sys.executable, "-c", "import stable_baselines3")])
    names = ("farm, warm", "farm, cold", "`import stable_baselines3`")
    warm, cold, importing = map(_seconds, names, zip(*runs[1:], strict=True))
    return Row(comparisons=[Comparison("1,000 CartPole episodes", ours, importing) for ours in (warm, cold)])


def checkpoints(bench: Bench) -> Row:
    folder = bench.scratch / "checkpoints"
    apart("making:make_checkpoints", _ENV, CHECKPOINTS, folder)
    arguments = (folder, "--env", _ENV, "--episodes", EPISODES_EACH)
    runs = [
        [bench.farm(*arguments, cache=f"checkpoints-{n}") for _ in range(2)] for n in range(bench.repeats)
    ]
    cold, warm = map(_seconds, ("farm, cold", "farm, warm"), zip(*runs, strict=True))
    results = runs[0][0].json["results"]
    plain = _loop("Loop, one environment", folder, results, 1, 1, bench.repeats)
    batched = _loop(f"Loop, {EPISODES_EACH} environments", folder, results, EPISODES_EACH, 5, bench.repeats)
    title = f"{CHECKPOINTS} checkpoints"
    pairs = [(plain, cold), (batched, cold), (batched, warm)]
    return Row(comparisons=[Comparison(title, *pair) for pair in pairs])


def _loop(name: str, folder: Path, results: list[dict], envs: int, each: int, repeats: int) -> Figure:
    """Times `each` checkpoints a repeat, and scales that up to all the loads and all the steps."""
    count = each * repeats
    sample = [results[(2 * n + 1) * len(results) // (2 * count)] for n in range(count)]
    all_steps, seconds, returns = sum(result["steps"] for result in results), [], []
    for repeat in range(repeats):
        paths = [
            folder / f"rl_model_{result['training_steps']}_steps.zip" for result in sample[repeat::repeats]
        ]
        timed = [apart("with_sb3:load_and_evaluate", path, _ENV, envs, EPISODES_EACH) for path in paths]
        loading, playing, scored, steps = zip(*timed, strict=True)
        seconds.append(statistics.mean(loading) * len(results) + sum(playing) * all_steps / sum(steps))
        returns += scored
    theirs = _pooled([(np.mean(own), np.std(own)) for own in returns])
    ours = _pooled([(result["mean"], result["std"]) for result in sample])
    return Figure(name, seconds, "s", f"scaled up from {count} checkpoints", theirs, expected=ours)


def _pooled(figures: list[tuple[float, float]]) -> Score:
    """Of several checkpoints' means and standard deviations."""
    means, deviations = np.transpose(figures)
    return Score(float(means.mean()), float(np.sqrt(np.mean(deviations**2))), len(figures) * EPISODES_EACH)


def ten_million(bench: Bench) -> Row:
    """Random actions end CartPole in about 22 steps, which gives the collector the most rows a second."""
    bench.farm("random", "--env", _ENV, "--episodes", 1)
    runs = [[_run_and_export(bench, size) for size in _SIZES.values()] for _ in range(bench.repeats)]
    many, few = (
        Figure(name, [sum(timed.seconds for timed in repeat[index]) for repeat in runs], "s")
        for index, name in enumerate(_SIZES)
    )
    memory = [
        Figure(name, [max(timed.megabytes for timed in repeat[index]) for repeat in runs], "MB")
        for index, name in enumerate(_SIZES)
    ]
    return Row(
        comparisons=[Comparison("Episodes and export", many, few), Comparison("Largest process", *memory)]
    )


def _run_and_export(bench: Bench, episodes: int) -> list[Timed]:
    with tempfile.TemporaryDirectory(dir=bench.scratch) as scratch:
        run, cache = Path(scratch, "run"), str(bench.scratch / "cache")
        commands = [
            ["eval", "random", "--env", _ENV, "--episodes", episodes, "--out", run],
            ["export", run, "--to", Path(scratch, "rows.csv")],
        ]
        return [time_command(FARM, *command, FARM_CACHE=cache) for command in commands]


def _seconds(name: str, runs: tuple[Timed, ...]) -> Figure:
    return Figure(name, [run.seconds for run in runs], "s")
