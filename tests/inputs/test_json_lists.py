import json
import random

import pytest

from farm.errors import BadInput
from farm.inputs import json_lists
from farm.inputs.json_lists import read_json_list

ITEMS = [{"id": "\u00e9 ], {", "rows": [1, 20, 300]}, 12345, -1.5e-7, [], "x", None, {"a": {"b": [True]}}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_any_encoding_and_line_end_reads_alike(tmp_path, encoding):
    text = json.dumps(ITEMS, indent=2, ensure_ascii=False)
    (tmp_path / "a").write_text(f"\n{text}\n", encoding, newline="\r\n")
    assert list(read_json_list(tmp_path / "a")) == ITEMS


def test_all_that_python_writes_is_read(tmp_path):
    items = [float("inf"), "half an emoji: \ud83d", 2**70]
    (tmp_path / "a").write_text(json.dumps(items))
    assert list(read_json_list(tmp_path / "a")) == items


def test_fuzzed_text_reads_as_the_standard_library_reads_it_at_any_chunk_size(tmp_path, monkeypatch):
    source, valid = random.Random(0), 0
    for _ in range(800):
        text = json.dumps(source.sample(ITEMS, source.randrange(5)), indent=source.choice([None, 1]))
        place = source.randrange(len(text) + 1)
        text = text[:place] + source.choice([*'[]{},"1e. \n', "", ""]) + text[place + source.randrange(2) :]
        (tmp_path / "a").write_text(text)
        monkeypatch.setattr(json_lists, "_CHUNK", source.randint(1, 40))
        try:
            expected = json.loads(text)
        except ValueError:
            expected = None
        if isinstance(expected, list):
            valid += 1
            assert list(read_json_list(tmp_path / "a")) == expected, text
        else:
            with pytest.raises(BadInput):
                list(read_json_list(tmp_path / "a"))
    assert 100 < valid < 700


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[\n" + "1,\n" * 40 + "{'a': 1}]", "line 42"),
        ("[" * 2000, "nested too deep"),
        ('["' + "x" * 5000 + '"]', "over the limit"),
        ("[[" + "1," * 5000 + "1]]", "over the limit"),
    ],
    ids=range(4),
)
def test_a_fault_is_placed(tmp_path, monkeypatch, text, cause):
    monkeypatch.setattr(json_lists, "_CHUNK", 16)
    monkeypatch.setattr(json_lists, "MOST_ITEM_CHARACTERS", 4096)
    (tmp_path / "a").write_text(text)
    with pytest.raises(BadInput, match=cause):
        list(read_json_list(tmp_path / "a"))
