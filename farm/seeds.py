"""Episode seeds, and the global generators that careless code draws from."""

import random
import sys
from typing import TYPE_CHECKING

from farm.errors import BadInput

# `farm --help` needs the limits below, and NumPy is slow to import.
if TYPE_CHECKING:
    import numpy as np

SEED_COUNT = 2**31
MOST_EPISODES = 2**28
HELD_OUT = MOST_EPISODES
"""Episodes from this number up are kept for scoring whatever the lower ones selected."""

_GOLDEN_STEP = 1_327_217_885


def check_seed(run_seed: int) -> None:
    if not 0 <= run_seed < SEED_COUNT:
        raise BadInput(f"--seed must be from 0 to {SEED_COUNT - 1:,}, not {run_seed:,}.")


def episode_seeds(run_seed: int, start: int, stop: int) -> "np.ndarray":
    import numpy as np

    return seeds_of(run_seed, np.arange(start, stop))


def seeds_of(run_seed: int, episodes: "np.ndarray") -> "np.ndarray":
    """The int64 seeds of the episodes with these numbers.

    Each run counts up from its own offset. Steps of the golden ratio spread the offsets as evenly as any can:
    runs 0 and 1 are 820 million apart, and runs 0 to 99 at least 10 million. Run 0 does not start at 0,
    since small seeds are those that policies were trained on.
    """
    offset = (run_seed + 1) * _GOLDEN_STEP % SEED_COUNT
    return (offset + episodes.astype("int64")) % SEED_COUNT


def global_generators_state() -> object:
    """Of Python's and NumPy's. It compares equal for as long as nothing draws from them."""
    import numpy as np

    _, key, *rest = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), rest


def seed_global_generators(seed: int) -> None:
    """Python's, NumPy's and torch's, even on a device that starts later."""
    seed_python_and_numpy(seed)
    # Code that has not imported torch draws nothing from it, and the import takes seconds.
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def seed_python_and_numpy(seed: int) -> None:
    import numpy as np

    random.seed(seed)
    np.random.seed(seed % 2**32)
