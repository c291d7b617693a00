"""Runners that stand for heavy simulators, and for machines that fail them."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np

from farm.errors import describe_failure
from farm.process.cleanup import close_at_exit
from farm.process.resources import spare_memory
from farm.process.watchdog import awake_seconds, starting
from farm.work import RAW_OUTPUTS, Rows, Task


def task(runner, settings=None, name="sim", **options):
    return Task(name, f"{__name__}:{runner}", json.dumps(settings or {}).encode(), **options)


def note(log, *words):
    with Path(log).open("a") as file:
        print(*words, file=file)


def open_simulator(log, closing_seconds=0.0):
    """Its server is in a session of its own. One slow to close has a second, with no variables."""
    environments = [None, {}] if closing_seconds else [None]
    servers = [
        subprocess.Popen(["/bin/sleep", "1000"], start_new_session=True, env=env) for env in environments
    ]
    note(log, "opened", os.getpid(), *(server.pid for server in servers))

    def close():
        time.sleep(closing_seconds)
        note(log, "closed", os.getpid())

    return close


def open_in_helper(log, busy_seconds=0):
    close_at_exit(open_simulator(log))
    time.sleep(busy_seconds)


class Plain:
    def __init__(self, payload, files):
        self.settings = json.loads(payload)

    def run(self, batch):
        values = []
        for unit in range(batch.start, batch.stop):
            batch.heartbeat[0] += 1
            batch.heartbeat[1] = unit
            time.sleep(self.settings.get("seconds", 0))
            try:
                values.append(self.compute(unit))
            except Exception as error:
                return Rows(batch.start, batch.stop, {}, {unit: describe_failure(error)})
        return Rows(batch.start, batch.stop, {"value": np.array(values)})

    def compute(self, unit):
        return os.getpid()


class Simulator(Plain):
    def __init__(self, payload, files):
        super().__init__(payload, files)
        self.close = open_simulator(self.settings["log"], self.settings.get("closing", 0))

    def compute(self, unit):
        if unit == self.settings.get("crash"):
            os.kill(os.getpid(), signal.SIGSEGV)
        if unit == self.settings.get("hang"):
            time.sleep(1000)
        return os.getpid()


class SlowToStart(Plain):
    def compute(self, unit):
        with starting():
            time.sleep(0.8)
        return unit


class Timed(Plain):
    def compute(self, unit):
        began = awake_seconds()
        note(self.settings["log"], os.getpid(), os.getppid())
        time.sleep(0.6)
        return awake_seconds() - began


class Memory(Plain):
    def compute(self, unit):
        return spare_memory()


class Hungry(Plain):
    def compute(self, unit):
        held = np.ones(self.settings["bytes"], np.uint8)
        time.sleep(1000)
        return held.size


class Faulty(Plain):
    def compute(self, unit):
        settings = self.settings
        if os.environ["CUDA_VISIBLE_DEVICES"] in settings.get("lost_gpus", ()):
            raise RuntimeError("CUDA error: unspecified launch failure\nCompile with TORCH_USE_CUDA_DSA")
        if unit == 7 and (counter := settings.get("oom_counter")) and Path(counter).stat().st_size < 3:
            note(counter)
            os.kill(os.getpid(), signal.SIGKILL)
        if unit == settings.get("greedy"):
            np.empty(2**60, np.uint8)
        if unit == 7 and (flag := Path(settings.get("once", "/absent"))).exists():
            flag.unlink()
            raise MemoryError
        return unit


class Network(Plain):
    """Its rows are alike on both devices. The bits behind them differ by `error`, if it shows them."""

    def run(self, batch):
        device = os.environ["FARM_DEVICE"]
        count = batch.stop - batch.start
        time.sleep(0.003 * count)
        if batch.compares_devices:
            raw = np.full(count, 1 + self.settings.get("error", 0) * (device == "cuda"))
            columns = {RAW_OUTPUTS: raw} if "error" in self.settings else {}
            return Rows(batch.start, batch.stop, {"value": np.ones(count), **columns})
        where = f"{device} {os.environ['CUDA_VISIBLE_DEVICES']} {os.getpid()}"
        return Rows(batch.start, batch.stop, {"value": np.ones(count)}, computed_by=where)
