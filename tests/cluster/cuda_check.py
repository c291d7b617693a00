"""What scripts/test-cuda runs: the promise on a real GPU, its faults, and its speed against SB3's."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from farm.cluster.host.devices import allot
from farm.cluster.options import Share
from farm.jobs import gpu_trial
from tests.commands import command_line, export, exported_rows, farm, farm_json, wait_until

SHAPE = {"side": 84, "channels": 4}
GREEDY = """
import os, torch

class Agent:
    def __init__(self, num_envs, num_actions):
        self.count = num_envs

    def batched_step(self, observations, rewards, dones, infos):
        assert torch.are_deterministic_algorithms_enabled() and not torch.backends.cudnn.allow_tf32
        # Only a worker has a TMPDIR of its own.
        if os.environ.get("TMPDIR", "").endswith(".tmp") and os.path.exists("fault"):
            os.remove("fault")
            torch.empty(2**46, device=os.environ["FARM_DEVICE"])
        return torch.zeros(self.count, 4, device=os.environ["FARM_DEVICE"])
"""


class Trial:
    def __init__(self, folder, episodes, shape):
        self.folder = folder
        self.episodes = episodes
        self.shape = shape
        self.policies = [Path(path).name for path in gpu_trial.save_policies(folder, **shape)]
        self.env = ["--env", gpu_trial.ENV, *(f"--env-arg={key}={value}" for key, value in shape.items())]

    def flags(self, out, each=1):
        device = ["--device", "cuda:0", "--workers-per-gpu", each]
        return [*self.env, "--deterministic", "--episodes", self.episodes, *device, "--out", out]

    def doctor_is_content(self):
        farm("doctor", "--device", "cuda:0", cwd=self.folder)

    def every_policy_runs_on_the_gpu_and_is_verified(self):
        report = farm_json("eval", *self.policies, *self.flags("one"), cwd=self.folder)
        assert [result["device"] for result in report["results"]] == ["cuda"] * 3
        assert report["verified"]
        # The policies are untrained, and farm notices.
        assert all("random actions" in warning for warning in report["warnings"]), report["warnings"]

    def two_and_four_workers_a_gpu_give_the_same_export(self):
        for each in (2, 4):
            farm("eval", *self.policies, *self.flags(f"of{each}", each), cwd=self.folder)
            assert export(self.folder / f"of{each}") == export(self.folder / "one"), f"{each} workers differ"

    def a_killed_run_resumes_to_the_same_export(self):
        run = self.folder / "killed"
        line = command_line("eval", *self.policies, *self.flags(run.name, 2))
        with subprocess.Popen(line, cwd=self.folder, stderr=subprocess.DEVNULL) as head:
            try:
                wait_until(lambda: (run / "run.json").exists() and exported_rows(run), 240)
                family = psutil.Process(head.pid).children(recursive=True)
            finally:
                head.kill()
        psutil.wait_procs(family, 10)
        assert len(exported_rows(run)) < 3 * self.episodes, "it had finished; give more --episodes"
        farm("resume", run.name, "--device", "cuda:0", cwd=self.folder)
        assert export(run) == export(self.folder / "one")

    def returns_are_those_of_sb3_s_plain_loop(self):
        for name in self.policies:
            model, env = self._load(name), gpu_trial.Noise(**self.shape)
            rows = [row for row in exported_rows(self.folder / "one") if row["policy"] in (name, name[:-4])]
            for row in rows[:10]:
                observation, state, total, over = env.reset(seed=int(row["seed"]))[0], None, 0.0, False
                while not over:
                    action, state = model.predict(observation, state, deterministic=True)
                    observation, reward, over, _, _ = env.step(action)
                    total += reward
                assert np.isclose(float(row["return"]), total, rtol=1e-3, atol=1e-4), (name, row, total)
            assert rows

    def running_out_of_memory_fails_no_episode(self):
        (self.folder / "greedy.py").write_text(GREEDY)
        (self.folder / "fault").touch()
        flags = [*self.env, "--episodes", 64, "--device", "cuda:0", "--out", "greedy"]
        assert "met a fault of the machine" in farm("eval", "greedy:Agent", *flags, cwd=self.folder).stderr

    def speed(self):
        """Steps a second, start-up left out on both sides. SB3 steps 32 environments in one process."""
        from stable_baselines3.common.evaluation import evaluate_policy
        from stable_baselines3.common.vec_env import DummyVecEnv

        import farm

        workers = min(4, os.cpu_count())
        with farm.Farm(device="cuda:0", workers_per_gpu=workers) as pool:
            for name in self.policies:
                env = DummyVecEnv([lambda: gpu_trial.Noise(**self.shape)] * 32)
                model = self._load(name)
                options = {"env_args": self.shape, "deterministic": True, "verify": 0}
                for _ in ("warming up", "timed"):
                    began = time.perf_counter()
                    lengths = evaluate_policy(
                        model, env, self.episodes, return_episode_rewards=True, warn=False
                    )[1]
                    middle = time.perf_counter()
                    result = pool.evaluate(
                        self.folder / name, gpu_trial.ENV, episodes=self.episodes, **options
                    )
                    theirs = sum(lengths) / (middle - began)
                    ours = result.steps / (time.perf_counter() - middle)
                figures = f"farm {ours:,.0f} with {workers} workers, SB3 {theirs:,.0f}"
                print(f"    {name}: {figures}, {ours / theirs:.2f}x")

    def _load(self, name):
        from sb3_contrib import RecurrentPPO
        from stable_baselines3 import PPO

        model = (RecurrentPPO if name == "lstm.zip" else PPO).load(self.folder / name, device="cpu")
        model.policy.to(os.environ.get("STAND_IN_DEVICE", "cuda:0"))
        return model


CHECKS = [
    Trial.doctor_is_content,
    Trial.every_policy_runs_on_the_gpu_and_is_verified,
    Trial.two_and_four_workers_a_gpu_give_the_same_export,
    Trial.a_killed_run_resumes_to_the_same_export,
    Trial.returns_are_those_of_sb3_s_plain_loop,
    Trial.running_out_of_memory_fails_no_episode,
    Trial.speed,
]


def require_gpu():
    """Its model. STAND_IN_DEVICE names another torch device, to try this script where there is no GPU."""
    allotment = allot(Share(device="cuda:0"))
    if allotment.trouble:
        sys.exit(f"There is no GPU to test: {allotment.trouble}.")
    import torch

    if "STAND_IN_DEVICE" in os.environ:
        return "a stand-in, which proves nothing about CUDA"
    if not torch.cuda.is_available():
        sys.exit(f"There is no GPU to test: torch {torch.__version__} finds no CUDA device.")
    # SB3 is to compute what farm does, and as precisely.
    torch.backends.cudnn.allow_tf32 = False
    return f"{allotment.models[0]}, with torch {torch.__version__}"


def main():
    parser = argparse.ArgumentParser(prog="scripts/test-cuda", description=__doc__)
    parser.add_argument("--episodes", type=int, default=2000, help="for each policy [default: 2000]")
    parser.add_argument(
        "--small", action="store_true", help="36 by 36 images in place of Atari's 84 by 84 by 4"
    )
    arguments = parser.parse_args()
    print(f"On {require_gpu()}:", flush=True)
    failed = 0
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        trial = Trial(Path(folder), arguments.episodes, {} if arguments.small else SHAPE)
        for check in CHECKS:
            began, outcome = time.monotonic(), "ok"
            try:
                check(trial)
            except Exception as error:
                failed += 1
                outcome = f"FAILED: {error!r:.3000}"
            print(
                f"{check.__name__.replace('_', ' ')} ({time.monotonic() - began:.0f} s): {outcome}",
                flush=True,
            )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
