"""The release's commands, flags and Python names are all still there."""

import importlib.util
import inspect
import json
import pkgutil
import re

import pytest

import farm
from tests.released import steps

FLAGS = json.loads((steps.HERE / "flags.json").read_text())
PARAMETERS = json.loads((steps.HERE / "parameters.json").read_text())
NAMES = re.findall(r"^farm.*", (steps.HERE / "names.txt").read_text(), re.MULTILINE)


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command):
    listed = re.findall(r"^  (-.*?)(?:  |$)", steps.answer(command, "--help"), re.MULTILINE)
    assert set(FLAGS[command].split()) <= set(re.split(r"[ ,]", " ".join(listed)))


@pytest.mark.parametrize("name", NAMES)
def test_a_name_can_be_imported(name):
    if "nethack" in name and not importlib.util.find_spec("nle"):
        with pytest.raises(farm.BadInput, match="needs the 'nethack' extra"):
            pkgutil.resolve_name(name)
    else:
        assert pkgutil.resolve_name(name) is not None


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_call_keeps_its_parameters(name):
    now = inspect.signature(pkgutil.resolve_name(name)).parameters
    positional, _, by_name = PARAMETERS[name].partition("*")
    assert list(now)[: len(positional.split())] == positional.split()
    assert set(by_name.split()) <= set(now)


def test_a_result_keeps_its_members(tmp_path):
    steps.unpack(tmp_path)
    one = farm.load(tmp_path / "chat-by-id")
    figures = "mean ci std median returns lengths seeds metrics episodes failed steps warnings"
    for member in [*figures.split(), "run", "seconds"]:
        assert getattr(one, member) is not None, member
    several = farm.load(tmp_path / "compare")
    assert (several[0].policy, several["random"].policy) == ("model", "random")
    assert (several.winner, several.pick) == ("model", "model")
    best = farm.load(tmp_path / "evolve").front[0]
    stored = json.loads((steps.HERE / "answers" / "evolve.json").read_text())["opened"]["load"]["front"][0]
    assert (best.id, best.scores) == (stored["id"], stored["scores"])


def test_python_takes_the_released_options(evaluate):
    options = {
        "episodes": 8,
        "seed": 1,
        "deterministic": False,
        "stochastic": True,
        "env_args": {"sutton_barto_reward": False},
        "wrappers": ["gymnasium.wrappers:RecordEpisodeStatistics"],
        "metrics": ["episode.l"],
        "by": [],
        "imports": ["json"],
        "ship": [],
        "normalize": "none",
        "frame_stack": 1,
        "max_steps": 5,
        "episode_timeout": 60,
        "engine": "gymnasium",
        "seed_globals": False,
        "fresh_envs": False,
        "failed_return": 0,
        "precision": None,
        "checkpoints": None,
        "num_envs": None,
        "progress": False,
    }
    assert evaluate("random", "CartPole-v1", **options).lengths.tolist() == [5] * 8


def test_other_commands_keep_their_keys(tmp_path):
    steps.unpack(tmp_path)
    report = steps.answer("report", tmp_path / "zoo-folders", "--json")
    assert {"report", "figures", "tables"} <= report.keys()
    checkup = steps.answer("doctor", "--workers", 1, "--json")
    assert {"name", "ready", "workers", "kind", "troubles"} <= checkup["hosts"][0].keys()
