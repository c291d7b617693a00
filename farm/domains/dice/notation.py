"""Dice notation, and the tree that it is read into. `str` of a tree is one spelling for all ways to type it.

sum     = product (("+" | "-") product)*
product = signed ("*" signed)*
signed  = ("+" | "-")* (NUMBER | [NUMBER] "d" NUMBER reroll* [keep] | "(" sum ")" reroll*)
reroll  = ("ro" | "rr") ["<" | ">"] ["-"] NUMBER
keep    = ("kh" | "kl") [NUMBER]
"""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from farm.errors import BadInput

MOST_CHARACTERS = 1000
MOST_NESTING = 32
MOST_DICE = 10_000
MOST_SIDES = 1_000_000
LARGEST = 10**15

_TOKEN = re.compile(r"[0-9]+|r[or]|k[hl]|\S", re.IGNORECASE)
_PASTED = str.maketrans("\u2212\u2013\u00d7", "--*")
_REROLLS, _KEEPS = ("ro", "rr"), ("kh", "kl")
_END = ""
_EXCERPT = 36


@dataclass(frozen=True)
class Reroll:
    once: bool
    conditions: tuple[tuple[str, int], ...]
    """Each is `<`, `>` or nothing, and a number. A value that meets any of them is thrown again."""
    place: int

    def rejects(self, values: np.ndarray) -> np.ndarray:
        tests = {"<": np.less, ">": np.greater, "": np.equal}
        first, *others = (tests[sign](values, number) for sign, number in self.conditions)
        for other in others:
            first |= other
        return first

    def __str__(self) -> str:
        return "".join(f"{'ro' if self.once else 'rr'}{sign}{number}" for sign, number in self.conditions)


@dataclass(frozen=True)
class Constant:
    value: int
    place: int

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True)
class Dice:
    count: int
    sides: int
    reroll: Reroll | None
    keep: int
    highest: bool
    place: int

    def __str__(self) -> str:
        keep = f"{'kh' if self.highest else 'kl'}{self.keep}" if self.keep < self.count else ""
        return f"{self.count}d{self.sides}{self.reroll or ''}{keep}"


@dataclass(frozen=True)
class Arithmetic:
    """Subtraction is the sum with a product by -1."""

    operator: Literal["+", "*"]
    operands: tuple["Node", ...]
    place: int

    def __str__(self) -> str:
        return f"({self.operator.join(map(str, self.operands))})"


@dataclass(frozen=True)
class Rerolled:
    """A bracket that is thrown again whole."""

    inner: "Node"
    reroll: Reroll
    place: int

    def __str__(self) -> str:
        return f"({self.inner}){self.reroll}"


Node = Constant | Dice | Arithmetic | Rerolled


class Misplaced(Exception):
    """A fault at one character of an expression."""

    def __init__(self, place: int, problem: str) -> None:
        self.place, self.problem = place, problem

    def shown_in(self, text: str) -> BadInput:
        start, stop = max(0, self.place - _EXCERPT), self.place + _EXCERPT
        before = ("..." if start else "") + text[start : self.place]
        line = before + text[self.place : stop] + ("..." if stop < len(text) else "")
        line = "".join(character if character.isprintable() else " " for character in line)
        return BadInput(f"At character {self.place + 1}: {self.problem}\n  {line}\n  {' ' * len(before)}^")


def parse(text: str) -> Node:
    """Raises `Misplaced`."""
    if len(text) > MOST_CHARACTERS:
        raise Misplaced(MOST_CHARACTERS, f"an expression has at most {MOST_CHARACTERS:,} characters.")
    return _Parser(text).whole()


class _Parser:
    def __init__(self, text: str) -> None:
        found = [(match.group().lower(), match.start()) for match in _TOKEN.finditer(text.translate(_PASTED))]
        self._tokens = [(_END, len(text.rstrip())), *reversed(found)]
        self._depth = 0

    def whole(self) -> Node:
        node = self._sum()
        if self._next != _END:
            raise self._unexpected("+, -, * or the end")
        return node

    @property
    def _next(self) -> str:
        return self._tokens[-1][0]

    @property
    def _place(self) -> int:
        return self._tokens[-1][1]

    @property
    def _at_number(self) -> bool:
        return self._next.isascii() and self._next.isdigit()

    def _take(self, *wanted: str) -> str:
        return self._tokens.pop()[0] if self._next in wanted else ""

    def _unexpected(self, expected: str) -> Misplaced:
        found = "the expression ends" if self._next == _END else f"found {self._next[:20]!r}"
        return Misplaced(self._place, f"expected {expected}, but {found}.")

    def _sum(self) -> Node:
        terms = [self._product()]
        while self._next in ("+", "-"):
            terms.append(self._product())
        return terms[0] if len(terms) == 1 else Arithmetic("+", tuple(terms), terms[0].place)

    def _product(self) -> Node:
        factors = [self._signed()]
        while self._take("*"):
            factors.append(self._signed())
        return factors[0] if len(factors) == 1 else Arithmetic("*", tuple(factors), factors[0].place)

    def _signed(self) -> Node:
        place, negative = self._place, False
        while sign := self._take("+", "-"):
            negative ^= sign == "-"
        node = self._bracket() if self._next == "(" else self._dice_or_constant()
        return Arithmetic("*", (Constant(-1, place), node), place) if negative else node

    def _bracket(self) -> Node:
        place = self._tokens.pop()[1]
        self._depth += 1
        if self._depth > MOST_NESTING:
            raise Misplaced(place, f"brackets nest at most {MOST_NESTING} deep.")
        inner = self._sum()
        if self._next == _END:
            raise Misplaced(place, "this bracket is never closed.")
        if not self._take(")"):
            raise self._unexpected("+, -, * or a closing bracket")
        self._depth -= 1
        reroll = self._reroll()
        if self._next in _KEEPS:
            raise Misplaced(self._place, f"{self._next} keeps dice, so it follows them, as in (4d6kh3).")
        return Rerolled(inner, reroll, place) if reroll else inner

    def _dice_or_constant(self) -> Node:
        place = self._place
        count = 1 if self._next == "d" else self._number("a number, dice such as 3d6, or a bracket")
        if not self._take("d"):
            return Constant(count, place)
        if not 1 <= count <= MOST_DICE:
            raise Misplaced(place, f"the number of dice must be from 1 to {MOST_DICE:,}.")
        sides = self._number("the number of sides", 1, MOST_SIDES)
        reroll = self._reroll()
        keep, end = count, self._take(*_KEEPS)
        if end:
            keep = self._number("the number of dice to keep", 1, count) if self._at_number else 1
        if self._next in _REROLLS:
            raise Misplaced(
                self._place,
                "a reroll goes before the keep to throw single dice again, as in 4d6rr1kh3, or after a "
                "bracket to throw the total again, as in (4d6kh3)rr<8.",
            )
        return Dice(count, sides, reroll, keep, end != "kl", place)

    def _reroll(self) -> Reroll | None:
        kind, place, conditions = self._next, self._place, []
        while self._next in _REROLLS:
            if not self._take(kind):
                raise Misplaced(self._place, "ro and rr cannot be mixed here. Put brackets round the first.")
            sign = self._take("<", ">")
            if self._next == "=":
                raise Misplaced(self._place, f"there is no = here. Write {kind}3, {kind}<3 or {kind}>3.")
            factor = -1 if self._take("-") else 1
            conditions.append((sign, factor * self._number("the number to reroll")))
        return Reroll(kind == "ro", tuple(conditions), place) if conditions else None

    def _number(self, what: str, least: int = 0, most: int = LARGEST) -> int:
        if not self._at_number:
            raise self._unexpected(what)
        digits, place = self._tokens.pop()
        if not least <= int(digits) <= most:
            subject = "a number" if most == LARGEST else what
            raise Misplaced(place, f"{subject} must be from {least} to {most:,}.")
        return int(digits)
