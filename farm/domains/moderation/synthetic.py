"""Made-up chat threads in the form of a data folder, to try the simulator on."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from farm.domains.moderation.dataset import FILES
from farm.domains.moderation.rules import LANGUAGES
from farm.errors import BadInput
from farm.files import replacing

MARKER = "SYNTHETIC.txt"
MOST_MESSAGES, MOST_WIDTH = 10**9, 8192
_MESSAGES, _THREADS = 8000, 600
"""A usual set, and the block in which a larger one is made."""
_USERS = 4
_NOTICE = "This data is synthetic: random numbers from `farm synthetic-chat`. It says nothing of real chat.\n"


def write_synthetic(folder: Path, messages: int = _MESSAGES, width: int = 384, seed: int = 0) -> int:
    """Returns the number of threads."""
    limits = (
        ("messages", messages, 1, MOST_MESSAGES),
        ("width", width, 1, MOST_WIDTH),
        ("seed", seed, 0, 2**31 - 1),
    )
    for flag, value, least, most in limits:
        if not least <= value <= most:
            raise BadInput(f"--{flag} must be from {least} to {most:,}, not {value:,}.")
    try:
        if folder.exists() and any(folder.iterdir()):
            raise BadInput(f"{folder} is not empty, and nothing is overwritten. Name a new folder.")
        with (
            replacing(folder / FILES["episodes"]) as episodes,
            replacing(folder / FILES["embeddings"]) as embeddings,
            replacing(folder / FILES["scores"]) as scores,
        ):
            threads = _write(episodes, embeddings, scores, messages, width, np.random.default_rng(seed))
            (folder / MARKER).write_text(_NOTICE)
    except OSError as error:
        raise BadInput(f"Cannot write to {folder}: {error.strerror}. Name another folder.") from error
    return threads


def _write(
    episodes: Path, embeddings: Path, scores: Path, messages: int, width: int, generator: np.random.Generator
) -> int:
    direction, count = generator.uniform(-0.1, 0.1, width).astype(np.float32), 0
    with episodes.open("w") as text, embeddings.open("wb") as vectors, scores.open("wb") as values:
        _begin_array(vectors, (messages, width))
        _begin_array(values, (messages,))
        for first in range(0, messages, _MESSAGES):
            threads, toxicity = _block(first, min(_MESSAGES, messages - first), generator)
            for thread in threads:
                text.write(
                    (",\n" if count else "[") + json.dumps({"thread_id": f"synthetic-{count}"} | thread)
                )
                count += 1
            noise = generator.random((len(toxicity), width), np.float32)
            vectors.write(
                ((noise - 0.5) * 0.15 + toxicity[:, None] * direction).astype("<f4", copy=False).data
            )
            values.write(toxicity.astype("<f4").data)
        text.write("]\n")
    return count


def _begin_array(file: IO[bytes], shape: tuple[int, ...]) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})


def _block(first: int, size: int, generator: np.random.Generator) -> tuple[Iterator[dict], np.ndarray]:
    """A few users talk in each thread, mostly in its language, and one in four is often toxic."""
    count = max(1, size * _THREADS // _MESSAGES)
    lengths = 1 + generator.multinomial(size - count, generator.dirichlet(np.full(count, 3.0)))
    thread = np.repeat(np.arange(count), lengths)
    user = thread * _USERS + generator.integers(_USERS, size=size)
    hostile = (generator.random(count * _USERS) < 0.25)[user]
    toxic = generator.random(size) < np.where(hostile, 0.8, 0.05)
    toxicity = np.where(toxic, generator.beta(6, 2, size), generator.beta(1.2, 8, size)).astype(np.float32)
    shares = 1 / np.arange(1, len(LANGUAGES) + 1)
    spoken = generator.choice(LANGUAGES, count, p=shares / shares.sum())[thread]
    columns = {
        "step_indices": list(range(first, first + size)),
        "user_ids": (first * _USERS + user).tolist(),
        "languages": np.where(generator.random(size) < 0.1, "en", spoken).tolist(),
    }
    spans = zip((lengths.cumsum() - lengths).tolist(), lengths.cumsum().tolist(), strict=True)
    return ({key: column[low:high] for key, column in columns.items()} for low, high in spans), toxicity
