"""Runs the manual's examples as a reader would, each page in a new folder.

    python scripts/check_docs.py [PAGE...]

The folder holds `model.zip` (the bundled Acrobot policy), `configs/`, `scripts/`, and what some brief
training left in `checkpoints/`, `experiments/` and `logs/`. A block whose first line is a comment with a file
name is saved under that name. Other `bash` and `python` blocks are run. A block that needs more than this
machine follows a line `<!-- run by PATH -->`, which names what runs it instead.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
_BLOCK = re.compile(r"^(?:<!-- run by (\S+) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")
_INTERPRETERS = {"bash": ["bash", "-euo", "pipefail"], "python": [sys.executable]}


@dataclass(frozen=True)
class Example:
    language: str
    text: str
    run_by: str | None


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page: Path) -> Iterator[Example]:
    for run_by, language, text in _BLOCK.findall(page.read_text()):
        yield Example(language, text, run_by or None)


def furnish(folder: Path) -> None:
    """What the manual assumes that its reader has."""
    import torch
    from stable_baselines3 import A2C, PPO
    from stable_baselines3.common.callbacks import CheckpointCallback
    from stable_baselines3.common.env_util import make_vec_env

    shutil.copy(ROOT / "farm" / "demo" / "ppo-Acrobot-v1.zip", folder / "model.zip")
    for name in ("configs", "scripts"):
        shutil.copytree(ROOT / name, folder / name)
    torch.set_num_threads(1)
    saving = CheckpointCallback(4096, str(folder / "checkpoints"))
    PPO("MlpPolicy", "Acrobot-v1", n_epochs=1, seed=0).learn(3 * 4096, saving)
    for method in (PPO, A2C):
        for seed in range(3):
            run = Path(method.__name__.lower(), f"seed{seed}")
            env = make_vec_env("CartPole-v1", seed=seed, monitor_dir=str(folder / "logs" / run))
            model = method("MlpPolicy", env, n_steps=256, seed=seed).learn(1024)
            (folder / "experiments" / run).mkdir(parents=True)
            model.save(folder / "experiments" / run / "model.zip")


def run_page(page: Path, folder: Path) -> str | None:
    """The first example that fails, with its output."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for example in examples(page):
        if named := _FILE_NAME.match(example.text):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(example.text)
        elif example.language in _INTERPRETERS and not example.run_by:
            (folder / "example").write_text(example.text)
            done = subprocess.run(
                [*_INTERPRETERS[example.language], "example"],
                cwd=folder,
                env=os.environ | {"PATH": path},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            if done.returncode:
                return f"{example.text}\nexited with {done.returncode}:\n{done.stderr[-3000:]}"
    return None


def main() -> int:
    failed = 0
    with tempfile.TemporaryDirectory(prefix="farm-docs-") as scratch:
        furnished = Path(scratch, "furnished")
        furnished.mkdir()
        furnish(furnished)
        for page in map(Path, sys.argv[1:] or pages()):
            began = time.monotonic()
            failure = run_page(page, shutil.copytree(furnished, Path(scratch, page.stem)))
            seconds = time.monotonic() - began
            print(f"{'FAILED' if failure else 'ok':6}  {page.name} ({seconds:.0f} s)", flush=True)
            if failure:
                failed += 1
                print(failure)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
