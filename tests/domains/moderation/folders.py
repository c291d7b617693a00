"""Small synthetic data folders with every awkward case in them."""

import json

import numpy as np

THRESHOLDS = (0.15, 0.30, 0.50, 0.70, 0.80, 0.85)
WIDTH = 12


def write_folder(folder, threads, embeddings, scores):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "episodes.json").write_text(json.dumps(threads, indent=1, ensure_ascii=False), "utf-8")
    np.save(folder / "context_embeddings.npy", embeddings)
    np.save(folder / "toxicity_scores.npy", scores)
    return folder


def awkward_folder(folder, dtype=np.float32, count=60, rows=400):
    """Rows are shared and out of order. Scores lie on, beside and beyond each threshold."""
    source = np.random.default_rng(0)
    embeddings = source.normal(0, 0.6, (rows, WIDTH)).astype(dtype)
    for value in (np.nan, np.inf, -np.inf, np.finfo(dtype).max):
        embeddings[source.random(embeddings.shape) < 0.01] = value
    embeddings[5] = np.nan
    edges = np.array(THRESHOLDS, dtype)
    special = [*edges, *edges, *np.nextafter(edges, 0), *np.nextafter(edges, 1), -0.5, 1.5, np.inf, -np.inf]
    scores = np.where(source.random(rows) < 0.5, source.choice(special, rows), source.random(rows))
    threads = []
    for position in range(count):
        length = 0 if position % 25 == 7 else 80 if position == 3 else int(source.integers(1, 22))
        users = [1, "1", "zo\u00eb", 2**70][: source.integers(1, 5)]
        spoken = source.choice(["en", "ru", "hi", "hin", "pt", "EN"], length).tolist()
        threads.append(
            {
                "thread_id": position * 10 if position % 2 else f"t\u00e9-{position}",
                "step_indices": source.integers(rows, size=length).tolist(),
                "user_ids": [users[n] for n in source.integers(len(users), size=length)],
            }
            | ({"languages": spoken[: length // (position % 4)]} if position % 4 else {})
        )
    return write_folder(folder, threads, embeddings, scores.astype(dtype))
