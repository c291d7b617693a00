"""Composes set-ups at random, and compares each of farm's rows with that of stock SB3.

    python scripts/differential.py 1000

It fails if any set-up differs with no warning, or if 2% are refused.
"""

import argparse
import contextlib
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import farm
from tests.envs.differential.setups import Setup, compare
from tests.in_process import play

MOST_REFUSED = 0.02


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("count", type=int, help="how many set-ups")
    parser.add_argument("--first", type=int, default=0, help="the number of the first")
    parser.add_argument(
        "--in-process", action="store_true", help="plan and play with no workers: far quicker"
    )
    options = parser.parse_args()
    verdicts: Counter[str] = Counter()
    with contextlib.nullcontext() if options.in_process else farm.Farm(workers=1) as pool:
        for number in range(options.first, options.first + options.count):
            setup = Setup.draw(number)
            with tempfile.TemporaryDirectory() as folder:
                evaluate = partial(pool.evaluate, out=Path(folder, "run")) if pool else play
                verdict, detail = compare(setup, evaluate, Path(folder))
            verdicts[verdict] += 1
            if verdict in ("refused", "different"):
                print(f"{number} is {verdict}: {setup}\n  {detail}", flush=True)
    print(", ".join(f"{times} {verdict}" for verdict, times in verdicts.most_common()))
    return int(bool(verdicts["different"]) or verdicts["refused"] >= MOST_REFUSED * options.count)


if __name__ == "__main__":
    sys.exit(main())
