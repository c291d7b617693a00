"""What was measured. It is kept in figures.json, so that one row can be run again alone."""

import math
import statistics
from pathlib import Path

import msgspec

_STANDARD_ERRORS = 4
_ROUNDING = 0.002
_VEC_ENVS = ("One environment", "DummyVecEnv", "SubprocVecEnv")


class Score(msgspec.Struct):
    mean: float
    std: float
    episodes: int

    def agrees_with(self, other: "Score") -> bool:
        error = max(self.std, other.std) * math.sqrt(1 / self.episodes + 1 / other.episodes)
        return abs(self.mean - other.mean) <= _STANDARD_ERRORS * error + _ROUNDING * abs(other.mean)


class Figure(msgspec.Struct, omit_defaults=True):
    name: str
    values: list[float]
    unit: str
    setting: str = ""
    score: Score | None = None
    expected: Score | None = None
    """farm's score on the same policies."""

    @property
    def dissents(self) -> bool:
        return bool(self.score and self.expected and not self.score.agrees_with(self.expected))

    @property
    def median(self) -> float:
        return statistics.median(self.values)


class Throughput(msgspec.Struct):
    """Steps a second on one workload."""

    title: str
    ours: Figure
    peers: list[Figure]
    limit: Figure

    @property
    def best_peers(self) -> dict[str, Figure]:
        """Each library at its best, the fastest first."""
        best: dict[str, Figure] = {}
        for peer in sorted(self.peers, key=lambda peer: -peer.median):
            best.setdefault("evaluate_policy" if peer.name in _VEC_ENVS else peer.name, peer)
        return best


class Comparison(msgspec.Struct):
    title: str
    first: Figure
    second: Figure

    @property
    def ratio(self) -> float:
        return self.first.median / self.second.median


class Row(msgspec.Struct, omit_defaults=True):
    """What one `--row` measures."""

    throughputs: list[Throughput] = []
    comparisons: list[Comparison] = []
    machine: str = ""

    @property
    def figures(self) -> list[Figure]:
        timed = [each for line in self.throughputs for each in (line.ours, *line.peers, line.limit)]
        return timed + [each for pair in self.comparisons for each in (pair.first, pair.second)]


def load_rows(path: Path) -> dict[str, Row]:
    return msgspec.json.decode(path.read_bytes(), type=dict[str, Row]) if path.exists() else {}


def save_rows(rows: dict[str, Row], path: Path) -> None:
    lines = [b'"%s": %s' % (name.encode(), msgspec.json.encode(row)) for name, row in rows.items()]
    path.write_bytes(b"{\n" + b",\n".join(lines) + b"\n}\n")
