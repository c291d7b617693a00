"""Tiny runners that behave, crash, hang or report on their surroundings."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from farm.errors import BadInput
from farm.work import Rows, Task


def task(name="squares", runner="Squares", settings=None, **options):
    return Task(name, f"{__name__}:{runner}", json.dumps(settings or {}).encode(), **options)


class Squares:
    def __init__(self, payload, files):
        self.settings, self.files = json.loads(payload), files
        if self.settings.get("build") == "raise":
            raise KeyError("no such wrapper")
        if self.settings.get("build") == "refuse":
            raise BadInput("The spaces do not fit.")
        if self.settings.get("build") == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)

    def run(self, batch):
        if self.settings.keys() - {"build"}:
            for unit in range(batch.start, batch.stop):
                batch.heartbeat[0] += 1
                batch.heartbeat[1] = unit
                self.misbehave(unit)
        units = np.arange(batch.start, batch.stop)
        square = (units % 2**20) ** 2 + int(os.environ.get("SQUARES_ERROR", 0))
        return Rows(
            batch.start, batch.stop, {"unit": units, "square": square, **batch.inputs}, computed_by="numpy"
        )

    def misbehave(self, unit):
        settings = self.settings
        if settings.get("crash") == "all" or unit in settings.get("crash", ()):
            os.kill(os.getpid(), signal.SIGSEGV)
        if unit in settings.get("hang", ()):
            time.sleep(1000)
        if settings.get("raise"):
            raise ZeroDivisionError("in every batch")
        time.sleep(settings.get("seconds", 0) * float(os.environ.get("SLOWNESS", 1)))


class Noise(Squares):
    def run(self, batch):
        return Rows(
            batch.start, batch.stop, {"noise": np.random.default_rng().random(batch.stop - batch.start)}
        )


class Surroundings(Squares):
    def run(self, batch):
        print("chatter from user code")
        time.sleep(self.settings.get("seconds", 0))
        facts = {
            "pid": os.getpid(),
            "supervisor": os.getppid(),
            "cores": sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [],
            "folder": str(Path.cwd()),
            "environment": dict(os.environ),
            "heavy": sorted({"torch", "numba", "gymnasium", "rich"} & set(sys.modules)),
            "files": {key: [path.name, path.read_bytes().hex()[-20:]] for key, path in self.files.items()},
            "sees": [Path(path).exists() for path in self.settings.get("paths", ())],
            "listing": sorted(os.listdir()),  # noqa: PTH208
        }
        if "module" in self.settings:
            facts["value"] = __import__(self.settings["module"]).VALUE
        if self.settings.get("simulator"):
            facts["litter"] = tempfile.mkdtemp()
            facts["simulator"] = subprocess.Popen(["sleep", "1000"]).pid
        return Rows(batch.start, batch.stop, {"facts": [json.dumps(facts)] * (batch.stop - batch.start)})


class KillsItsJob(Squares):
    def run(self, batch):
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(1000)
