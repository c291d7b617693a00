import json
import re

import numpy as np
import pytest

from farm.domains.moderation.dataset import identify, open_folder
from farm.domains.moderation.index import load_index
from farm.domains.moderation.rules import language_list
from farm.domains.moderation.synthetic import write_synthetic
from farm.errors import BadInput
from tests.domains.moderation.folders import write_folder

GOOD = {"thread_id": "a", "step_indices": [0, 1], "user_ids": ["x", "y"]}
EMBEDDINGS, SCORES = np.zeros((4, 3), np.float32), np.array([0.1, 0.2, 0.3, np.nan])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"step_indices": [0, 4]}, "index 4 is out of range: the arrays have 4 rows"),
        ({"step_indices": [0, -1]}, "step_indices[1] must be a row"),
        ({"step_indices": [0, 2**64]}, "step_indices[1] must be a row"),
        ({"step_indices": [0, 1.5]}, "step_indices[1] must be a row"),
        ({"step_indices": [True, 1]}, "step_indices[0] must be a row"),
        ({"step_indices": "0,1"}, "step_indices must be a list"),
        ({"step_indices": [3, 0]}, "index 3 has a NaN score in"),
        ({"user_ids": ["x"]}, "2 step_indices and 1 user_ids"),
        ({"user_ids": ["x", None]}, "user_ids[1] must be a number or text"),
        ({"user_ids": ["x", np.nan]}, "user_ids[1] must be a number or text"),
        ({"user_ids": ...}, "it has no user_ids"),
        ({"languages": ["en"] * 3}, "2 step_indices and 3 languages"),
        ({"languages": "en"}, "languages must be a list"),
        ({"languages": [None]}, "languages[0] must be text"),
    ],
)
def test_a_fault_names_the_file_and_the_thread(tmp_path, change, cause):
    bad = {key: value for key, value in (GOOD | {"thread_id": 77} | change).items() if value is not ...}
    empty = {"thread_id": "e", "step_indices": [], "user_ids": []}
    with pytest.raises(BadInput, match=re.escape(cause)) as caught:
        open_folder(write_folder(tmp_path, [GOOD, empty, bad, GOOD], EMBEDDINGS, SCORES))
    assert str(caught.value).startswith(f"{tmp_path}/episodes.json, thread '77' at position 2: ")


@pytest.mark.parametrize(
    ("threads", "embeddings", "scores", "cause"),
    [
        ([], EMBEDDINGS, SCORES, "episodes.json has no thread"),
        ({"episodes": [GOOD]}, EMBEDDINGS, SCORES, "episodes.json must hold one JSON list"),
        ([GOOD, 5], EMBEDDINGS, SCORES, "the thread at position 1: it is not an object"),
        ([{"step_indices": [], "user_ids": []}], EMBEDDINGS, SCORES, "position 0: it has no thread_id"),
        ([GOOD | {"languages": [str(n)]} for n in range(1001)], EMBEDDINGS, SCORES, "over 1,000 languages"),
        ([GOOD], EMBEDDINGS[0], SCORES, "context_embeddings.npy has shape (3,)"),
        ([GOOD], EMBEDDINGS, SCORES[:3], "toxicity_scores.npy has shape (3,)"),
        ([GOOD], EMBEDDINGS, SCORES.astype(str), "not real numbers"),
        ([GOOD], EMBEDDINGS.astype(object), SCORES, "context_embeddings.npy is not a whole .npy array"),
    ],
)
def test_files_of_the_wrong_form_are_named(tmp_path, threads, embeddings, scores, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        open_folder(write_folder(tmp_path, threads, embeddings, scores))


def test_a_cut_or_missing_array_is_named(tmp_path):
    path = write_folder(tmp_path, [GOOD], EMBEDDINGS, SCORES) / "context_embeddings.npy"
    for size in (140, 20, 0):
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(BadInput, match="is not a whole"):
            open_folder(tmp_path)
    path.unlink()
    with pytest.raises(BadInput, match="has no context_embeddings"):
        open_folder(tmp_path)


def test_other_layouts_read_alike(tmp_path):
    thread = GOOD | {"step_indices": [2.0, 0.0], "user_ids": [7, 7.0], "languages": None, "title": "x"}
    embeddings = np.asfortranarray(np.arange(12).reshape(4, 3).astype(">f8"))
    data = open_folder(write_folder(tmp_path, [thread], embeddings, SCORES[:, None]))
    assert data.embeddings[data.rows].tolist() == [[6, 7, 8], [0, 1, 2]]
    assert (data.scores(data.rows).tolist(), data.users.tolist()) == ([0.3, 0.1], [0, 0])
    assert data.contents.languages == ["en"]


def test_a_damaged_index_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_CACHE", str(tmp_path / "cache"))
    episodes = identify(write_folder(tmp_path, [GOOD], EMBEDDINGS, SCORES) / "episodes.json")
    load_index(episodes)
    [rows] = (tmp_path / "cache/threads").glob("*.rows")
    rows.write_bytes(bytes(16))
    assert np.fromfile(load_index(episodes).files["rows"].path, "<i8").tolist() == [0, 1]


@pytest.mark.parametrize("given", ["", "en,,ru", "en,ru,en", [], ["en", False], 5])
def test_a_bad_language_list_is_refused(given):
    with pytest.raises(BadInput, match="The languages"):
        language_list(given)


def test_synthetic_data_is_indexed_whole_and_overwrites_nothing(tmp_path):
    assert write_synthetic(tmp_path, 80_001, width=2) == 6001
    threads, data = json.loads((tmp_path / "episodes.json").read_text()), open_folder(tmp_path)
    assert (
        data.rows.tolist()
        == [row for thread in threads for row in thread["step_indices"]]
        == [*range(80_001)]
    )
    assert data.ids(np.arange(6001)) == [f"synthetic-{n}" for n in range(6001)]
    with pytest.raises(BadInput, match="not empty"):
        write_synthetic(tmp_path)
