"""Calls a function in Python and compiled, on the same arguments, and compares every bit and type."""

import copy
import warnings

import numpy as np

from farm.compiler.heap import Shared
from farm.compiler.program import Program
from farm.compiler.transfer import read_value, write_value

WORDS = 2048


def exactly(value):
    """What two values share only if they have the same types and bits. All NaNs are alike."""
    if isinstance(value, np.ndarray):
        return "array", str(value.dtype), value.shape, [exactly(each) for each in value.flat]
    if isinstance(value, dict):
        return "dict", [exactly(item) for item in value.items()]
    if isinstance(value, tuple | list):
        return type(value).__name__, [exactly(item) for item in value]
    return type(value).__name__, float(value).hex() if isinstance(value, float | np.floating) else value


def first_difference(expected, found):
    if type(expected) is type(found) and isinstance(found, tuple | list) and len(expected) == len(found):
        place = next(
            i
            for i, pair in enumerate(zip(expected, found, strict=True))
            if exactly(pair[0]) != exactly(pair[1])
        )
        return f"[{place}] {first_difference(expected[place], found[place])}"
    return f"Python gives {expected!r}, and compiled code {found!r}"


def compiled_results(calls, effort="none"):
    """For each (function, cases) and each case: its result, or the place where it bailed out."""
    lanes = max(len(cases) for _, cases in calls)
    words = np.zeros((lanes, WORDS), np.int64)
    shared = Shared(words)

    def entry(function, cases):
        return lambda lane: write_value(shared[lane], 0, function(*cases[lane]))

    entries = {
        f"f{number}": entry(f, [copy.deepcopy(c) for c in cases]) for number, (f, cases) in enumerate(calls)
    }
    program = Program(entries, is_strict=True)
    machine, kinds = program.machine(lanes), list(program.heap.exported)
    for name, (_, cases) in zip(entries, calls, strict=True):
        codes = machine.run(program.address(name, effort), np.arange(len(cases)), starts=True).tolist()
        yield [
            (program.bail_out(code), None) if code else (None, read_value(kinds, iter(row)))
            for code, row in zip(codes, words.tolist(), strict=False)
        ]


def compare(function, cases, results):
    """The wrong results, the needless bail-outs, and in how many cases Python does not raise."""
    name = f"{function.__name__} at line {function.__code__.co_firstlineno}"
    wrong, bail_outs, finished = [], [], 0
    for case, (bail_out, result) in zip(cases, results, strict=True):
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = function(*copy.deepcopy(case))
        except Exception as error:
            wrong += [] if bail_out else [f"{name}{case} raises {error!r}, but compiled gives {result!r}"]
            continue
        finished += 1
        if bail_out:
            bail_outs.append(f"{name}{case} bails out at line {bail_out.line}: {bail_out.reason}")
        elif exactly(result) != exactly(expected):
            wrong.append(f"{name}{case} differs: {first_difference(expected, result)}")
    return wrong, bail_outs, finished


def differences(calls, most_bail_outs=0.0):
    """A wrong result of each function that has one, and a bail-out of each that has too many."""
    found = []
    for (function, cases), results in zip(calls, compiled_results(calls), strict=True):
        wrong, bail_outs, _ = compare(function, cases, results)
        found += wrong[:1] + (bail_outs[:1] if len(bail_outs) > most_bail_outs * len(cases) else [])
    return found
