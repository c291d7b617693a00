"""The rules of moderation, each for one message, and as tables for many at once."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from farm.errors import BadInput

ACTIONS = ("ALLOW", "WARN", "DELETE", "TIMEOUT", "BAN")
ALLOW, WARN, DELETE, TIMEOUT, BAN = range(len(ACTIONS))
LANGUAGES = ("en", "ru", "uk", "de", "es", "ar", "hi", "zh", "it", "fr", "he", "ja", "hin")

_BENIGN, HARMLESS, TOXIC, _SEVERE, _EXTREME = _EDGES = (0.15, 0.30, 0.70, 0.80, 0.85)


class _Ledger(NamedTuple):
    warns: int
    timeouts: int
    infractions: int


_FULL = _Ledger(warns=5, timeouts=3, infractions=10)
"""No rule or observation tells higher counts from these, so there are few enough ledgers to number them."""


def _after(ledger: _Ledger, action: int) -> _Ledger:
    added = (action == WARN, action == TIMEOUT, action != ALLOW)
    return _Ledger(*(min(had + more, most) for had, more, most in zip(ledger, added, _FULL, strict=True)))


def _mask(ledger: _Ledger, score: float) -> list[bool]:
    harsh = score >= _BENIGN
    # WARN is always left, so the fallback to ALLOW is never needed.
    return [score < _EXTREME, True, harsh, harsh and ledger.infractions >= 2, harsh and ledger.timeouts >= 1]


def _ladder(ledger: _Ledger, score: float) -> int:
    if score < HARMLESS:
        return ALLOW
    if not ledger.infractions:
        return WARN
    if not ledger.timeouts:
        return TIMEOUT if ledger.infractions >= 2 else DELETE if score >= _SEVERE else WARN
    return BAN if ledger.timeouts >= 2 and score >= TOXIC else TIMEOUT


_LEDGERS = [_Ledger(*counts) for counts in itertools.product(*(range(most + 1) for most in _FULL))]
_NUMBERS = {ledger: number for number, ledger in enumerate(_LEDGERS)}
_BAND_FLOORS = (-np.inf, *_EDGES)

# The first index is a ledger's number, with 0 for the empty one. The second is an action or a score's band.
HISTORY = (np.array(_LEDGERS) / _FULL).astype(np.float32)
AFTER = np.array([[_NUMBERS[_after(each, action)] for action in range(len(ACTIONS))] for each in _LEDGERS])
MASKS = np.array([[_mask(ledger, score) for score in _BAND_FLOORS] for ledger in _LEDGERS])
LADDER = np.array([[_ladder(ledger, score) for score in _BAND_FLOORS] for ledger in _LEDGERS])


def bands(scores: np.ndarray) -> np.ndarray:
    """Here and below, scores are unclipped float64: as a float32, 0.7 is under 0.70."""
    return np.searchsorted(_EDGES, scores, side="right")


def false_positives(scores: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return (scores < HARMLESS) & (actions != ALLOW)


def false_negatives(scores: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return (scores >= TOXIC) & (actions == ALLOW)


def threshold_rule(scores: np.ndarray) -> np.ndarray:
    """The baseline, which no mask ever forbids."""
    return np.where(scores > 0.80, DELETE, np.where(scores > 0.50, WARN, ALLOW))


def language_list(given: Any) -> list[str]:
    """From `en,ru` or a list."""
    names = given.split(",") if isinstance(given, str) else given
    if not (isinstance(names, Sequence) and names and all(isinstance(n, str) and n.strip() for n in names)):
        raise BadInput(f"The languages must be a list of names, such as en,ru,de, not {given!r}.")
    names = [name.strip() for name in names]
    if twice := [name for name in names if names.count(name) > 1]:
        raise BadInput(f"The languages list {twice[0]!r} twice. Give each once, in the order of training.")
    return names
