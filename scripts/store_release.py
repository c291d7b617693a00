"""Saves what tests/released holds later versions to: runs, their answers, and the commands' flags.

    PYTHONPATH=CLONE_OF_THE_RELEASE python scripts/store_release.py

It leaves what is there alone. To add a run, list it here and run this with the same release, 57bb40e.
"""

import contextlib
import json
import os
import re
import runpy
import shlex
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import torch
import yaml
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import farm

RELEASED = Path(__file__).parent.parent.absolute() / "tests" / "released"
steps = SimpleNamespace(**runpy.run_path(str(RELEASED / "steps.py")))

_COMMANDS = {
    "kinds": "eval dense.zip normalized.zip gelu.zip lstm.zip masked.zip dqn.zip yards:Counter random "
    "--env yards:Yard --num-envs 2 --metric sum:cost --by side",
    "zoo-folders": "eval zoo/ppo/CartPoleNoVel-v1_1 zoo/ppo/CartPole-v1_1 "
    "zoo/ppo/Yard-v0_1 zoo/ppo/Yard-v0_2",
    "array": "eval dense.zip random --env yards:Yards --stochastic",
    "lander": "eval random --env LunarLander-v3",
    "hopper": "eval random --env Hopper-v5",
    "moderator": "moderate moderator.zip --data chat",
    "chat-by-id": "eval random --env farm/Moderation-v0 --env-arg data=chat --metric sum:false_positive",
}
# Compiled under a name of its own, since a pickled function holds its file's path.
_LIVE = """
class Echo:
    def __init__(self, num_envs, num_actions):
        pass

    def batched_step(self, observations, rewards, dones, infos):
        return [int(reward + observation[0]) % 3 for observation, reward in zip(observations, rewards)]

def make():
    import gymnasium, yards

    return gymnasium.wrappers.TransformReward(yards.Yard(), lambda reward: reward + 1)
"""
_SCHEDULES = ["lr_schedule", "clip_range", "exploration_schedule"]


def model_of(algorithm, env, policy="MlpPolicy", **settings):
    """Untrained, with coarse weights, which compress well and make actions vary."""
    model = algorithm(policy, env, seed=0, device="cpu", policy_kwargs={"net_arch": [8], **settings})
    with torch.no_grad():
        for weights in model.policy.parameters():
            kept = (torch.rand(weights.shape) < 500 / weights.numel()) & (weights.ndim > 1)
            weights.copy_((torch.randn(weights.shape) * 64).round() / 128 * kept)
    return model


def save(model, path):
    """Without the files and settings that name this machine."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    model.save("whole.zip", exclude=_SCHEDULES)
    with zipfile.ZipFile("whole.zip") as whole, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as small:
        for name in sorted(set(whole.namelist()) - {"system_info.txt"}):
            small.writestr(name, whole.read(name))
    Path("whole.zip").unlink()


def normalizer(make):
    env = VecNormalize(DummyVecEnv([make]))
    env.obs_rms.mean += 0.125
    env.obs_rms.var /= 16
    return env


def save_zoo_folder(folder, model, arguments, **config):
    env_id = folder.rpartition("_")[0]
    settings = Path("zoo/ppo", folder, env_id)
    settings.mkdir(parents=True)
    save(model, f"{settings}.zip")
    (settings / "args.yml").write_text(yaml.dump({"algo": "ppo", "env": env_id, "seed": 0, **arguments}))
    (settings / "config.yml").write_text(yaml.dump(config))
    return settings


def make_inputs():
    from yards import Yard

    from farm.policies.zoo.envs import History

    save(model_of(PPO, Yard()), "dense.zip")
    save(model_of(PPO, Yard(), activation_fn=torch.nn.GELU), "gelu.zip")
    save(model_of(RecurrentPPO, Yard(), "MlpLstmPolicy", lstm_hidden_size=4), "lstm.zip")
    save(model_of(MaskablePPO, Yard()), "masked.zip")
    save(model_of(DQN, Yard()), "dqn.zip")
    save(model_of(PPO, normalizer(Yard)), "normalized.zip")
    normalizer(Yard).save("normalized_vecnormalize.pkl")

    poles = normalizer(lambda: gym.make("CartPole-v1"))
    skip = [{"rl_zoo3.wrappers.FrameSkip": {"skip": 2}}]
    model = model_of(PPO, VecFrameStack(poles, 2))
    folder = save_zoo_folder("CartPoleNoVel-v1_1", model, {}, env_wrapper=skip, normalize=True, frame_stack=2)
    poles.save(folder / "vecnormalize.pkl")
    hide = ["utils.wrappers.MaskVelocityWrapper", "utils.wrappers.TimeFeatureWrapper"]

    model = model_of(PPO, TimeFeatureWrapper(gym.make("CartPole-v1")))
    save_zoo_folder("CartPole-v1_1", model, {}, env_wrapper=hide)
    own = {"gym_packages": ["yards"], "env_kwargs": {"forces": True}}
    model = model_of(PPO, History(Yard(forces=True)))
    save_zoo_folder("Yard-v0_1", model, own, env_wrapper="rl_zoo3.wrappers.HistoryWrapper")
    model = model_of(PPO, Yard(images=True), "CnnPolicy", features_extractor_kwargs={"features_dim": 8})
    save_zoo_folder("Yard-v0_2", model, own | {"env_kwargs": {"images": True}}, policy="CnnPolicy")
    steps.answer("synthetic-chat", "chat", "--messages", 100, "--width", 4)
    chat = gym.make("farm.envs.moderation:farm/Moderation-v0", data="chat")
    save(model_of(MaskablePPO, chat, "MultiInputPolicy"), "moderator.zip")


def make_run(name):
    from yards import Yard

    size = {"episodes": 16, "workers": 1, "out": name}
    if name == "live":
        script = {"__name__": "__main__"}
        exec(compile(_LIVE, "train.py", "exec"), script)
        env = normalizer(Yard)
        policies = [model_of(PPO, env), model_of(PPO, env, activation_fn=torch.nn.GELU)]
        farm.evaluate(policies, script["make"], normalize=env, stochastic=True, **size)
    elif name == "live-agent":
        script = {"__name__": "__main__"}
        exec(compile(_LIVE, "train.py", "exec"), script)
        farm.evaluate(script["Echo"], Yard(), num_envs=2, **size)
    elif name == "live-chat":
        farm.evaluate("random", gym.make("farm.envs.moderation:farm/Moderation-v0", data="chat"), **size)
    else:
        steps.answer(*shlex.split(_COMMANDS[name]), *(f"--{key}={value}" for key, value in size.items()))


def store_runs(project):
    shutil.copytree(RELEASED / "project", project)
    with contextlib.chdir(project):
        sys.path.insert(0, str(project))
        if not Path("dense.zip").exists():
            make_inputs()
            shutil.copytree(
                project,
                RELEASED / "project",
                dirs_exist_ok=True,
                ignore=shutil.ignore_patterns("__pycache__"),
            )
        for name in [*_COMMANDS, "live", "live-agent", "live-chat"]:
            if not (RELEASED / "runs" / name).exists():
                make_run(name)
                manifest = Path(name, "run.json")
                text = manifest.read_text().replace(str(project), "/project")
                text = text.replace(str(project.parent / "cache"), "/cache")
                manifest.write_text(re.sub(rf"{tempfile.gettempdir()}/farm-\w+", "/scratch", text))
                shutil.copytree(name, RELEASED / "runs" / name, ignore=shutil.ignore_patterns("lock"))


def store_answers(scratch):
    for name in steps.stored_runs():
        target = RELEASED / "answers" / f"{name}.json"
        if target.exists():
            continue
        project = scratch / name
        steps.unpack(project)
        answers = {step: getattr(steps, step)(project / name) for step in ("opened", "replayed", "resumed")}
        if name in steps.SIMULATORS:
            answers["simulator"] = steps.simulator_digest(steps.SIMULATORS[name])
        target.parent.mkdir(exist_ok=True)
        target.write_text(json.dumps(answers).replace(str(project), "/project") + "\n")


def store_flags():
    from farm.cli.main import COMMANDS

    flags = {}
    for name in COMMANDS:
        listed = re.findall(r"^  (-.*?)(?:  |$)", steps.answer(name, "--help"), re.MULTILINE)
        flags[name] = " ".join(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(listed)))
    if not (RELEASED / "flags.json").exists():
        (RELEASED / "flags.json").write_text(json.dumps(flags, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="farm-") as folder:
        os.environ["FARM_CACHE"] = str(Path(folder, "cache"))  # A run can name a file in the cache.
        store_flags()
        store_runs(Path(folder, "project"))
        store_answers(Path(folder))
