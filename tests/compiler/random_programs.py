"""Small random environments, each a function of its number, played in Python and compiled."""

import importlib.util
import random

from tests.compiler.differential import compare, compiled_results

EPISODES = 12
HEADER = """import math
import numpy as np

class Env:
    def __init__(self):
        self.table = np.array({table}, np.{dtype})
        self.settings = {{"gain": {gain}, "limit": {limit}}}

    def reset(self, seed):
        self.rng = np.random.default_rng(seed)
        self.a, self.b, self.c = {start}
        self.v = self.table.copy()
        self.w = self.v[1:]
        self.u = np.zeros(4, np.{other})
        self.log, self.counts = [], {{}}
        self.alias = self.log

    def step(self, action):
        x, y = self.a, action
"""
FOOTER = """        arrays = self.v.copy(), self.w.copy(), self.u.copy()
        return x, y, self.a, self.b, self.c, arrays, self.alias[-3:]

def play(env, seed):
    env.reset(seed)
    return [env.step(np.int64((seed + turn * turn) % 4)) for turn in range(6)], env.counts, env.rng.random()
"""
_DTYPES = ("float32", "float64", "int64", "int32", "uint8")
_FAULTS = ("raise ValueError", "x = 1 // 0", "y = self.v[9]", "x = None")
_VARIABLES = ("x", "y", "self.a", "self.b", "self.c")
_ARRAYS = ("self.v", "self.u", "self.w", "self.v[::-1]", "self.u[1:]")


class Writer:
    def __init__(self, number):
        self.random = random.Random(number)
        self.pick = self.random.choice

    def source(self):
        header = HEADER.format(
            table=[self.random.randint(0, 9) for _ in range(4)],
            dtype=self.pick(_DTYPES),
            other=self.pick(_DTYPES),
            gain=self.literal(),
            limit=self.literal(),
            start=", ".join(self.literal() for _ in range(3)),
        )
        return header + self.block(2, self.random.randint(3, 6)) + FOOTER

    def literal(self):
        whole, real = self.random.randint(-7, 9), round(self.random.uniform(-4, 4), 2)
        usual = [
            whole,
            whole,
            real,
            real,
            True,
            f"np.float32({real})",
            f"np.int64({whole})",
            f"np.float64({real})",
        ]
        rare = [
            -0.0,
            f"np.int8({whole * 13})",
            f"np.uint8({abs(whole) * 25})",
            2**31,
            2**53 + 1,
            2**62,
            1e200,
            "np.True_",
        ]
        return f"({self.pick(rare if self.random.random() < 0.12 else usual)})"

    def index(self):
        return self.pick(["0", "-1", "action % 3", "action - 2", f"int({self.number(0)}) % 3"])

    def number(self, depth):
        if depth == 0 or self.random.random() < 0.15:
            draws = [
                "self.rng.random()",
                "self.rng.integers(-3, 5)",
                "self.rng.normal()",
                "self.rng.poisson(2)",
            ]
            others = [
                self.literal(),
                self.pick(draws),
                'self.settings["gain"]',
                f"{self.pick(_ARRAYS)}[action % 3]",
            ]
            return self.pick([*_VARIABLES, *others, *others])
        left, right = self.number(depth - 1), self.number(depth - 1)
        forms = [
            *(f"({left} {op} {right})" for op in "++--**"),
            *(f"({left} {op} ({right} or 3))" for op in ("/", "//", "%")),
            f"({left} {self.pick(['<', '==', '>='])} {right})",
            f"({left} ** {self.pick([2, 3, 'action'])})",
            f"{self.pick(['min', 'max', 'np.minimum'])}({left}, {right})",
            f"{self.pick(['abs', 'int', 'float', 'round', 'bool', 'np.float32', 'math.floor'])}({left})",
            f"{self.pick(['math.sin', 'math.tanh', 'np.tanh', 'np.cos'])}({left} * 0.3)",
            f"np.clip({left}, -2, 2.5)",
            f"({left} if {self.test()} else {right})",
            f"{self.array()}.{self.pick(['sum', 'mean', 'max', 'argmin'])}()",
            f"(self.v @ self.u + sum(self.log) + self.counts.get(action, {left}))",
        ]
        return self.pick(forms)

    def array(self):
        whole, number = self.pick(["self.v", "self.u", "self.v[::-1]"]), self.number(0)
        forms = [f"({whole} {op} {number})" for op in "+-*/"]
        forms += [
            whole,
            f"(self.v {self.pick('+-*%')} (self.u + 1))",
            f"np.where({whole} > 2, {whole}, {number})",
        ]
        return self.pick([*forms, f"np.array([x, y, {number}, 1])", f"np.roll({whole}, action)"])

    def test(self):
        rare = f"self.rng.random() < {self.pick([0.02, 0.3])}"
        return self.pick(
            [rare, f"action == {self.random.randrange(4)}", f'{self.number(0)} > self.settings["limit"]']
        )

    def block(self, level, count):
        return "".join(self.statement(level) for _ in range(count))

    def statement(self, level):
        indent, variable, form = (
            "    " * level,
            self.pick(_VARIABLES),
            self.random.randrange(16 if level < 4 else 12),
        )
        if form < 4:
            return f"{indent}{variable} {self.pick(['=', '=', '+=', '-=', '*='])} {self.number(2)}\n"
        if form < 12:
            lines = [
                f"{self.pick(_ARRAYS)}[{self.index()}] = abs({self.number(1)}) % 100",
                f"self.{self.pick('uv')}[:] = {self.array()}.clip(0, 99)",
                f"self.{self.pick('uv')} = {self.array()}",
                f"self.{self.pick('uvw')} {self.pick(['+=', '*='])} {self.pick(['2', 'True', 'self.w[0]'])}",
                self.pick(
                    [
                        "self.w = self.u[:3]",
                        "self.u = self.v",
                        "self.v[1:] = self.v[:-1]",
                        "self.u[self.v > 3] = 1",
                    ]
                ),
                self.pick([f"self.log.append({self.number(1)})", "self.log = self.log[1:]", "x, y = y, x"]),
                f"self.counts[action] = {self.number(1)}",
                f"if self.rng.random() < 0.01: {self.pick(_FAULTS)}",
            ]
            return f"{indent}{lines[form - 4]}\n"
        body = self.block(level + 1, self.random.randint(1, 2))
        if form < 14:
            return f"{indent}if {self.test()}:\n{body}{indent}else:\n{self.block(level + 1, 1)}"
        if form == 14:
            return f"{indent}for y in range(action):\n{body}{indent}    if {self.test()}: break\n"
        risky = f"{indent}    {variable} = self.log[action] / int({self.number(0)})\n"
        return f"{indent}try:\n{risky}{indent}except (IndexError, ZeroDivisionError):\n{body}"


def check(number, folder, effort="loops"):
    """The differences, how many episodes Python finished, and how many of those compiled code did."""
    path = folder / f"program_{number}.py"
    path.write_text(Writer(number).source())
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    cases = [(module.Env(), seed) for seed in range(EPISODES)]
    wrong, bail_outs, finished = compare(
        module.play, cases, next(compiled_results([(module.play, cases)], effort))
    )
    return [f"{path}: {text}" for text in wrong], finished, finished - len(bail_outs)
