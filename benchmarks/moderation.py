"""Times `farm moderate` on synthetic data against a plain loop that calls `predict` for each message.

Both are whole commands. The loop plays a sample of the threads, which must give farm's counts, and its time
in the loop is scaled to all of them; `--sample 1` plays all. Then farm runs on ten times the data. That takes
19 GB in the temporary folder, and about four minutes in all.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from timing import FARM, Timed, figure, time_command, time_farm

ROOT = Path(__file__).parent.parent


@contextlib.contextmanager
def private_megabytes() -> Iterator[list[float]]:
    """Samples of what all child processes hold, less their mapped files."""
    samples, done = [0.0], threading.Event()

    def sample() -> None:
        while not done.wait(0.2):
            with contextlib.suppress(psutil.Error):
                usage = [child.memory_info() for child in psutil.Process().children(recursive=True)]
                samples.append(sum(each.rss - getattr(each, "shared", 0) for each in usage) / 1e6)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def measure(label: str, policy: Path, data: Path, repeats: int = 1) -> Timed:
    with private_megabytes() as samples:
        runs = [time_farm("moderate", policy, "--data", data, FARM_CACHE=cache(data)) for _ in range(repeats)]
    run = next(run for run in runs if run.seconds == statistics.median_low(r.seconds for r in runs))
    steps = run.json["total_steps"]
    print(
        f"{steps:>10,} messages, {label:<24} {run.seconds:6.1f} s "
        f"{figure(steps / run.seconds):>6} a second {max(samples):5.0f} MB private"
    )
    return run


def cache(data: Path) -> str:
    return str(data.with_name("cache"))


def write_data(folder: Path, messages: int) -> Path:
    time_command(FARM, "synthetic-chat", folder, "--messages", messages)
    os.sync()  # Or the timed run would share the disk with this writing.
    time.sleep(2)  # The hash of a file that is newer than this is not remembered.
    return folder


def time_loop(policy: Path, data: Path, whole: Timed, sample: float) -> float:
    episodes = round(sample * whole.json["episodes"])
    loop = time_command(
        sys.executable, ROOT / "tests/domains/moderation/plain_loop.py", policy, data, episodes
    )
    ours = time_farm("moderate", policy, "--data", data, "--episodes", episodes, FARM_CACHE=cache(data)).json
    if differing := [key for key, value in loop.json["counts"].items() if ours[key] != value]:
        sys.exit(f"The plain loop and farm differ in {', '.join(differing)}.")
    scale = whole.json["total_steps"] / ours["total_steps"]
    seconds = loop.seconds + (scale - 1) * loop.json["loop_seconds"]
    print(
        f"The plain loop gave the same counts on {ours['total_steps']:,} messages, in {loop.seconds:.1f} s "
        f"({loop.cpu_seconds:.1f} CPU-s). On all it takes {seconds:.0f} s."
    )
    return seconds


def main(scratch: Path, messages: int, sample: float, scale: int, policy: Path | None) -> None:
    small = write_data(scratch / "small", 8000)
    if policy is None:
        policy = scratch / "moderator.zip"
        time_command(sys.executable, ROOT / "scripts/train_moderator.py", "--data", small, "--to", policy)
    # Compiles the kernels, as any earlier use of farm would have.
    time_farm("demo", FARM_CACHE=cache(small))
    data = write_data(scratch / "data", messages)
    runs = {"new policy and data": measure("new policy and data", policy, data)}
    runs["both seen before"] = measure("both seen before", policy, data, repeats=3)
    runs["new data"] = measure("new data", policy, write_data(scratch / "other", messages + 1))
    seconds = time_loop(policy, data, runs["new data"], sample)
    for label, run in runs.items():
        print(f"With {label}, farm is {figure(seconds / run.seconds)} times as fast.")
    if scale > 1:
        large = write_data(scratch / "large", scale * messages)
        for label in ("new data", "both seen before"):
            growth = measure(label, policy, large).seconds / runs[label].seconds
            print(f"With {label}, {scale} times the messages take {figure(growth)} times as long.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--sample", type=float, default=0.05, help="the share of threads that the loop plays")
    parser.add_argument("--scale", type=int, default=10, help="the size of the larger set; 1 leaves it out")
    parser.add_argument("--policy", type=Path, help="by default, one is trained")
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), **vars(parser.parse_args()))
