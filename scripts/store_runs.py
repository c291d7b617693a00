"""Saves a small run of each kind under tests/stored, with what this version reads from it, and the schema.

    python scripts/store_runs.py

Run it when the format's version rises or a kind is added. It leaves the runs that are there alone.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import farm
from farm.store.folder import FORMAT

ROOT = Path(__file__).parent.parent
_COMMANDS = {
    "eval": "eval model.zip random --env Acrobot-v1 --episodes 20",
    "compare": "compare model.zip random --env Acrobot-v1 --episodes 100 --race",
    "sweep": "sweep model.zip --env Acrobot-v1 --episodes 5 --vary attr.dt=0.1,0.3 --vary obs-delay=1",
    "record": "record sweep --worst 1 --to steps.npz",
    "check": "check model.zip --against random --tolerance 10 --env Acrobot-v1",
    "analyze": "analyze ppo_t0_s0_session_df_eval.csv --baseline 10",
    "moderate": "moderate threshold --data chat",
    "roll": "roll 2d6 4d6kh3 --rolls 1000",
    "evolve": "evolve --env CartPole-v1 --hidden [] --population 6 --generations 3 --held-out 10",
    "tournament": "tournament random random --game classic/tictactoe_v3 --episodes 10",
    "selfplay": "selfplay --game pettingzoo.classic.rps.rps:parallel_env --episodes 1",
    "best-response": "best-response selfplay 1 --ep-strs latest --eval-games 20",
}


def run(command: str, folder: Path) -> bytes:
    line = [sys.executable, "-m", "farm", *shlex.split(command)]
    env = os.environ | {"FARM_CACHE": str(folder / "cache")}  # A run can name a file in the cache.
    return subprocess.run(line, cwd=folder, env=env, check=True, stdout=subprocess.PIPE).stdout


def main() -> None:
    stored = ROOT / "tests" / "stored" / f"format-{FORMAT}"
    with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
        folder = Path(scratch)
        shutil.copy(ROOT / "farm" / "demo" / "ppo-Acrobot-v1.zip", folder / "model.zip")
        (folder / "ppo_t0_s0_session_df_eval.csv").write_text("frame,total_reward\n100,20\n200,40\n300,30\n")
        run("synthetic-chat chat --messages 100 --width 4", folder)
        for kind, command in _COMMANDS.items():
            run(f"{command} --workers 1 --out {kind}", folder)
            if (stored / kind).exists():
                continue
            # Reports and figures can be drawn again, and would only swell the repository.
            remade = shutil.ignore_patterns("report.html", "*.png", "*.svg", "lock")
            shutil.copytree(folder / kind, stored / kind, ignore=remade)
            (stored / f"{kind}.csv").write_bytes(run(f"export {kind}", folder))
            result = farm.load(folder / kind).to_json()
            (stored / f"{kind}.json").write_text(json.dumps(result, indent=1) + "\n")
    if not (stored / "schema.txt").exists():
        schema = subprocess.check_output([sys.executable, "-m", "tests.store.schema"], cwd=ROOT)
        (stored / "schema.txt").write_bytes(schema)


if __name__ == "__main__":
    main()
