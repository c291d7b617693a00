"""The policy that comes with farm: PPO on Acrobot, which is named `demo` wherever farm is installed."""

import os
from pathlib import Path
from typing import Any

NAME = "demo"
ENV = "Acrobot-v1"
FILE = Path(__file__).resolve().parent.parent / "demo" / "ppo-Acrobot-v1.zip"
_END_OF_PATH = "/farm/demo/" + FILE.name


def is_demo(text: str, folder: Path = Path()) -> bool:
    """Whether a POLICY stands for it. The user's own `demo` or `demo.zip` in `folder` comes first."""
    if text != NAME:
        return False
    return not (os.path.lexists(folder / NAME) or os.path.lexists(folder / f"{NAME}.zip"))


def with_installed_demo(stored: Any) -> Any:
    """A stored job that names this install's copy of the policy, if the copy that it named is gone."""
    if isinstance(stored, dict):
        return {key: with_installed_demo(value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [with_installed_demo(value) for value in stored]
    if isinstance(stored, str) and stored.endswith(_END_OF_PATH) and not os.access(stored, os.R_OK):
        return str(FILE)
    return stored
