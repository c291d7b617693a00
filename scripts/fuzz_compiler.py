"""Compares compiled code with Python on random environments. Exits 1 if any differs."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the number of the first program")
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--quick", action="store_true", help="do not optimise, which halves the time")
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="farm-programs-"))
    os.environ["FARM_CACHE"] = str(folder / "cache")
    from tests.compiler.random_programs import check

    differing = finished = compiled = 0
    for done, number in enumerate(range(arguments.first, arguments.first + arguments.programs), 1):
        wrong, in_python, in_both = check(number, folder, "none" if arguments.quick else "loops")
        differing += bool(wrong)
        finished += in_python
        compiled += in_both
        if wrong:
            print(wrong[0], flush=True)
        if done % 20 == 0 or done == arguments.programs:
            print(
                f"{done} programs, {differing} differ; {compiled} of {finished} episodes compiled", flush=True
            )
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
