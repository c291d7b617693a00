import contextlib
import random
from collections import Counter
from typing import get_args

import msgspec
import numpy as np
import pytest

from farm.cluster import messages as wire
from farm.cluster.columns import pack_rows, trim_rows, unpack_rows
from farm.work import Rows, read_payload

DIGEST = "ab" * 32
FILE = wire.File("/data/model.zip", DIGEST, 10)
COLUMNS = {
    "return": np.array([np.nan, -0.0, 1e308]),
    "strided": np.arange(12, dtype=np.int16).reshape(3, 4)[:, ::2],
    "done": np.array([True, False, True]),
    "text": ["é", "", "\n"],
    "blob": [b"\0", b"", b"\xff"],
}
TABLE = pack_rows(Rows(5, 8, COLUMNS, {6: "it broke"}))
SAMPLES = [
    wire.Hello(1, "node", bytes(32), ["cpu", "cuda"], {"cpu": "any"}),
    wire.Welcome(5657, ["numpy"], 1.0),
    wire.Refused("no"),
    wire.Goodbye(True),
    wire.Ping(),
    wire.Fetch(DIGEST, 0),
    wire.Chunk(DIGEST, 0, b"data"),
    wire.Define(1, 2, DIGEST, "a:b", b"", {"policy": FILE}, {}, ["numpy"], 60.0, "/", []),
    wire.Setup(DIGEST, "a:b", b"", {"policy": "/p"}, [(FILE, [1, 2, 3])], [], "/", [], True),
    wire.Preload(["numpy"], ["/"]),
    wire.Assign(1, 2, 3, 0, 5, 8),
    wire.Cancel([1]),
    wire.Mark(1),
    wire.Heartbeat([1, 2], 2),
    wire.Done(1, 2, 5, 8, 0.1, 0.0, TABLE),
    wire.Dropped([1]),
    wire.Crashed("died", 1, -1, [2]),
    wire.Broken(1, "raised", False),
    wire.Slow("has been starting for 60 s"),
    wire.Renew(1),
    wire.Leaving(),
]
ODD_VALUES = [None, True, -1, 2**64 - 1, 0.5, float("nan"), float("inf"), "", "|O8", "<f3", b"", [], [[]], {}]


def damage_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        huge_length = bytes([rng.choice(b"\xc6\xc9\xdb\xdd\xdf")]) + b"\x7f\xff\xff\xff"
        data[at : at + rng.choice([0, 1, 1, 4, 1000])] = rng.choice([b"", rng.randbytes(1), huge_length])
    return bytes(data)


def damage_value(value, rng):
    if value and isinstance(value, dict | list) and rng.random() < 0.9:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = damage_value(value[key], rng)
        return value
    return rng.choice(ODD_VALUES)


def damage(data, rng):
    if rng.random() < 0.5:
        return damage_bytes(data, rng)
    return wire.encode(damage_value(msgspec.msgpack.decode(data), rng))


def test_every_kind_of_message_comes_back_as_it_went():
    assert {type(message) for message in SAMPLES} == set(get_args(wire.AnyMessage))
    assert [wire.decode(wire.encode(message)) for message in SAMPLES] == SAMPLES


def test_columns_keep_their_bits():
    rows = unpack_rows(TABLE, 5, 8)
    assert rows.failures == {6: "it broke"}
    for name, column in COLUMNS.items():
        assert np.array(rows.columns[name]).tobytes() == np.array(column).tobytes()


def test_a_damaged_message_is_malformed_or_keeps_the_protocol_s_rules():
    rng, outcomes = random.Random(0), Counter()
    for _ in range(30_000):
        data = damage(wire.encode(rng.choice(SAMPLES)), rng)
        wire.decode_greeting(data)
        outcomes["tried"] += 1
        with contextlib.suppress(wire.Malformed):
            message = wire.decode(data)
            outcomes["read"] += 1
            assert 0 <= getattr(message, "seconds", 0) <= 1e9
            assert 0 <= getattr(message, "start", 0) <= 2**62
            assert "/" not in getattr(message, "sha256", "")
    assert 100 < outcomes["read"] < outcomes["tried"] / 2


def test_damaged_rows_are_malformed_or_have_one_plain_value_for_each_unit():
    rng, read = random.Random(1), 0
    for _ in range(15_000):
        with contextlib.suppress(wire.Malformed):
            rows = unpack_rows(damage(TABLE, rng), 5, 8)
            read += 1
            assert set(rows.failures) <= {5, 6, 7}
            for column in rows.columns.values():
                assert len(column) == 3
                assert isinstance(column, list) or column.dtype.kind in "biufc"
    assert read > 100


@pytest.mark.parametrize("column", [np.array([{}, {}]), np.zeros(3), ["text", b"bytes"]])
def test_a_column_that_cannot_travel_is_named(column):
    with pytest.raises(ValueError, match="'odd'"):
        pack_rows(Rows(0, 2, {"odd": column}))


def test_the_greeting_of_any_version_can_be_read():
    future = wire.encode({"type": "Hello2", "protocol": 7, "name": "node", "new": [1]})
    assert wire.decode_greeting(future) == wire.Greeting(7, "node")


def test_an_unknown_field_in_a_message_is_named():
    for message in SAMPLES:
        with pytest.raises(wire.Malformed, match="novelty"):
            wire.decode(wire.encode(msgspec.msgpack.decode(wire.encode(message)) | {"novelty": 1}))


def test_an_unknown_field_deep_in_a_payload_is_named():
    class Inner(msgspec.Struct):
        scale: float

    kind = tuple[dict[str, list[Inner]], int]
    assert read_payload(wire.encode([{"a": [{"scale": 2}]}, 7]), kind) == ({"a": [Inner(2.0)]}, 7)
    with pytest.raises(ValueError, match="'noise'"):
        read_payload(wire.encode([{"a": [{"scale": 2, "noise": 0.1}]}, 7]), kind)


def test_trimmed_rows_still_say_how_they_were_computed():
    assert trim_rows(Rows(5, 8, COLUMNS, computed_by="native"), 6, 7).computed_by == "native"
