import random
import sqlite3
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from farm.errors import BadInput, RunStopped
from farm.store.results import Results
from farm.work import RangeSet, Rows


def rows(start, stop):
    units = np.arange(start, stop)
    columns = {"square": units**2.0, "pair": np.stack([units, -units], 1), "text": [f"u'{u}" for u in units]}
    return Rows(start, stop, columns, {int(unit): "bad" for unit in units if unit % 17 == 0})


@pytest.mark.parametrize("seed", range(20))
def test_spans_agree_with_a_set(seed):
    rng, spans, expected = random.Random(seed), RangeSet(), set()
    for _ in range(60):
        start = rng.randrange(100)
        spans.add(start, stop := start + rng.randrange(6))
        expected |= set(range(start, stop))
        low, high = sorted(rng.randrange(110) for _ in range(2))
        gaps = spans.gaps(low, high)
        assert [unit for gap in gaps for unit in range(*gap)] == sorted(set(range(low, high)) - expected)
        assert all(start < stop for start, stop in gaps)
        assert spans.count(low, high) == len(expected & set(range(low, high)))


@pytest.mark.parametrize("seed", range(10))
def test_overlaps_crashes_and_reopenings_store_each_unit_once(seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / "r.sqlite"
    results, durable, added = Results(path, "rwc"), set(), set()
    for _ in range(150):
        start = rng.randrange(400)
        results.add("t", rows(start, stop := start + rng.randrange(1, 6)), "host")
        added |= set(range(start, stop))
        if rng.random() < 0.1:
            results.commit()
            durable = set(added)
        if rng.random() < 0.05:
            results.close()
            results, added = Results(path, "rw"), set(durable)
    table, units = results.read("t", 5, 390), np.array(sorted(added & set(range(5, 390))))
    assert np.array_equal(np.flatnonzero(table.stored) + 5, units)
    assert np.array_equal(table.array("square")[table.stored], units**2)
    assert np.isnan(table.array("square")[~table.stored]).all()
    assert np.array_equal(table.array("pair")[table.stored, 1], -units)
    assert [text for text in table.columns["text"] if text] == [f"u'{unit}" for unit in units]
    assert list(table.failures) == [unit for unit in units if unit % 17 == 0]
    assert results.units_by_host() == {"host": len(added)}


def test_a_discard_and_its_note_are_durable_together_or_not_at_all(tmp_path):
    results = Results(tmp_path / "r", "rwc")
    results.add("t", rows(0, 5), "host")
    results.commit()
    results.discard("t")
    results.set_note("state", b"folded")
    other = Results(tmp_path / "r")
    assert (other.count("t", 0, 5), other.note("state")) == (5, None)
    results.commit()
    other = Results(tmp_path / "r")
    assert (other.count("t", 0, 5), other.note("state"), other.failure_counts()) == (0, b"folded", [])


def test_a_full_disk_stops_the_run_and_keeps_what_was_saved(tmp_path):
    results = Results(tmp_path / "r", "rwc")
    results.add("t", rows(0, 10), "host")
    results.commit()
    results.database.select("PRAGMA max_page_count = 1")
    results.add("t", rows(10, 10_000), "host")
    with pytest.raises(RunStopped, match="disk is full"):
        results.commit()
    assert Results(tmp_path / "r").missing("t", 0, 10_000) == [(10, 10_000)]


def test_there_is_no_write_ahead_log(tmp_path):
    Results(tmp_path / "r", "rwc").close()
    assert sqlite3.connect(tmp_path / "r").execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "r").write_bytes(b"not a database" * 100)
    with pytest.raises(BadInput, match=r"Cannot read .*Restore it"):
        Results(tmp_path / "r").note("any")


@pytest.mark.parametrize("seed", range(10))
def test_discards_by_way_and_by_range_agree_with_a_dict(seed, tmp_path):
    rng, results, ways = random.Random(seed), Results(tmp_path / "r", "rwc"), {}
    results.add("other", rows(0, 3), "host")
    for _ in range(40):
        start = rng.randrange(100)
        units, way = range(start, start + rng.randrange(1, 20)), rng.choice(["fast", "plain"])
        if rng.random() < 0.6:
            results.add("t", replace(rows(units.start, units.stop), computed_by=way), "host")
            ways = dict.fromkeys(units, way) | ways
        elif rng.random() < 0.2:
            results.discard("t", computed_by=way)
            ways = {unit: its for unit, its in ways.items() if its != way}
        else:
            way = rng.choice([way, None])
            results.discard("t", way, units)
            ways = {unit: its for unit, its in ways.items() if unit not in units or way not in (None, its)}
        assert results.count("t", 0, 200) == len(ways)
    table = results.read("t", 0, 200)
    assert table.array("square")[table.stored].tolist() == [unit**2 for unit in sorted(ways)]
    assert list(results.failures("t", 0, 200)) == [unit for unit in sorted(ways) if unit % 17 == 0]
    assert results.units_by_way("t") == Counter(ways.values())
    assert results.units_by_way() == Counter([*ways.values(), "", "", ""])
    assert all(batch.computed_by == ways[batch.start] for batch in results.batches("t", 0, 200))
