"""What `farm.evaluate` plans and plays, in this process. It saves starting a helper that imports torch."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from farm.api.evaluation import read_call
from farm.inputs.references import resolve_reference
from farm.rollout.planner import Planner
from farm.rollout.runner import close_slots, open_runner
from farm.rollout.spec import RolloutSpec
from farm.seeds import episode_seeds
from farm.work import Batch


class NoHelper:
    def call(self, function, *arguments, timeout=None):
        return resolve_reference(function)(*arguments)


@dataclass
class Played:
    spec: RolloutSpec
    seeds: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    columns: dict
    failures: dict

    @property
    def warnings(self):
        return self.spec.warnings


def play(policy, env=None, episodes=4, batch=None, **options):
    """The rows, from batches of `batch` episodes."""
    options = {"verify": 0, **options}
    helper = NoHelper()
    planner = Planner(helper)
    with tempfile.TemporaryDirectory() as scratch:
        call = read_call(policy, env, options, Path(scratch), SimpleNamespace(planner=planner))
        (spec,) = planner.plan(*call)
        files = {key: Path(file.path) for key, file in spec.files(helper).items()}
        seed = options.get("seed", 0)
        step = batch or episodes
        try:
            runner = open_runner(spec, seed, files)
            parts = [runner.run(Batch(low, min(low + step, episodes))) for low in range(0, episodes, step)]
        finally:
            close_slots()
    columns = {key: np.concatenate([part.columns[key] for part in parts]) for key in parts[0].columns}
    failures = {unit: text for part in parts for unit, text in part.failures.items()}
    seeds = episode_seeds(seed, 0, episodes)
    return Played(spec, seeds, columns["return"], columns["length"], columns, failures)
