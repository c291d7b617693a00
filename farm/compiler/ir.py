"""One function of LLVM's intermediate representation, written as text.

The front end writes a function several times over, and llvmlite's own builder is too slow for that.
"""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

Index = int | str
"""A 64-bit integer: known now, or the name of a register."""
Condition = bool | str

PARAMETERS = "ptr noalias %heap, ptr noalias readonly %pool, ptr %root, i64 %lane"
UNFINISHED = 1
"""What a block returns if the front end gave up before its end."""

_COMPARISONS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "slt": operator.lt,
    "sle": operator.le,
    "sgt": operator.gt,
    "sge": operator.ge,
    "ult": lambda left, right: left % 2**64 < right % 2**64,
}


@dataclass(eq=False)
class Block:
    """A basic block. Lines can be added after its end is set."""

    label: str
    phis: list[tuple[str, str, list[str]]] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    end: str = f"ret i64 {UNFINISHED}"
    is_discarded: bool = False

    def text(self) -> str:
        phis = [f"{name} = phi {kind} {', '.join(inputs)}" for name, kind, inputs in self.phis]
        return "\n".join([f"{self.label}:", *phis, *self.lines, self.end])


class Builder:
    """Appends instructions. Its arithmetic is for indices: it folds constants and ignores overflow."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self.blocks: list[Block] = []
        self.names_used = 0
        self._declarations = declarations
        self._entry = self.new_block()
        self.block = self.new_block()
        self._entry.end = f"br label %{self.block.label}"

    def text(self, heading: str, more_parameters: Sequence[str] = ()) -> str:
        """The finished function. The heading ends with its name."""
        blocks = "\n".join(block.text() for block in self.blocks)
        return f"define {heading}({', '.join([PARAMETERS, *more_parameters])}) nounwind {{\n{blocks}\n}}"

    def new_name(self) -> str:
        self.names_used += 1
        return f"%r{self.names_used}"

    def new_block(self) -> Block:
        self.names_used += 1
        self.blocks.append(Block(f"b{self.names_used}"))
        return self.blocks[-1]

    def emit(self, instruction: str) -> str:
        """Returns the register that holds the result."""
        name = self.new_name()
        self.block.lines.append(f"{name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self.block.lines.append(instruction)

    def intrinsic(self, name: str, result: str, *arguments: str) -> str:
        """Calls `llvm.name`. Each argument is a type and an operand."""
        kinds = ", ".join(argument.split()[0] for argument in arguments)
        self._declarations[name] = f"declare {result} @llvm.{name}({kinds})"
        return self.call_address(f"@llvm.{name}", result, *arguments)

    def call_address(self, address: str, result: str, *arguments: str) -> str:
        instruction = f"call {result} {address}({', '.join(arguments)}) nounwind"
        if result != "void":
            return self.emit(instruction)
        self.do(instruction)
        return ""

    def reserve(self, kind: str) -> str:
        """Room on the stack."""
        with self.at(self._entry):
            return self.emit(f"alloca {kind}, align 8")

    def offset(self, pointer: str, count: Index, kind: str = "i64") -> str:
        if count == 0:
            return pointer
        return self.emit(f"getelementptr {kind}, ptr {pointer}, i64 {count}")

    def load(self, kind: str, pointer: str) -> str:
        if kind == "i1":
            return self.emit(f"icmp ne i8 {self.load('i8', pointer)}, 0")
        return self.emit(f"load {kind}, ptr {pointer}")

    def store(self, kind: str, code: Index, pointer: str) -> None:
        if kind == "i1":
            kind, code = "i8", self.emit(f"zext i1 {code} to i8")
        self.do(f"store {kind} {code}, ptr {pointer}")

    def add(self, left: Index, right: Index) -> Index:
        if isinstance(left, int) and isinstance(right, int):
            return left + right
        if left == 0 or right == 0:
            return left or right
        return self.emit(f"add i64 {left}, {right}")

    def subtract(self, left: Index, right: Index) -> Index:
        if isinstance(right, int):
            return self.add(left, -right)
        return self.emit(f"sub i64 {left}, {right}")

    def multiply(self, *factors: Index) -> Index:
        product: Index = 1
        for factor in factors:
            if isinstance(product, int) and isinstance(factor, int):
                product *= factor
            elif product == 1:
                product = factor
            elif factor == 0 or product == 0:
                product = 0
            elif factor != 1:
                product = self.emit(f"mul i64 {product}, {factor}")
        return product

    def divide(self, left: Index, right: Index) -> Index:
        """For a `left` that is not negative, and a positive `right`."""
        if isinstance(left, int) and isinstance(right, int):
            return left // right
        return left if right == 1 else self.emit(f"udiv i64 {left}, {right}")

    def compare(self, relation: str, left: Index, right: Index) -> Condition:
        if isinstance(left, int) and isinstance(right, int):
            return _COMPARISONS[relation](left, right)
        if left == right:
            return _COMPARISONS[relation](0, 0)
        return self.emit(f"icmp {relation} i64 {left}, {right}")

    def select(self, condition: Condition, chosen: Index, otherwise: Index) -> Index:
        if isinstance(condition, bool):
            return chosen if condition else otherwise
        return self.emit(f"select i1 {condition}, i64 {chosen}, i64 {otherwise}")

    def clamp(self, index: Index, low: Index, high: Index) -> Index:
        index = self.select(self.compare("slt", index, low), low, index)
        return self.select(self.compare("sgt", index, high), high, index)

    def both(self, left: Condition, right: Condition) -> Condition:
        if isinstance(left, bool):
            return left and right
        if isinstance(right, bool):
            return right and left
        return self.emit(f"and i1 {left}, {right}")

    def either(self, left: Condition, right: Condition) -> Condition:
        if isinstance(left, bool):
            return left or right
        if isinstance(right, bool):
            return right or left
        return self.emit(f"or i1 {left}, {right}")

    def negate(self, condition: Condition) -> Condition:
        if isinstance(condition, bool):
            return not condition
        return self.emit(f"xor i1 {condition}, true")

    def jump(self, target: Block) -> None:
        self.block.end = f"br label %{target.label}"

    def fork(self, condition: str) -> tuple[Block, Block]:
        """Ends this block, and returns those for true and false."""
        yes, no = self.new_block(), self.new_block()
        self.block.end = f"br i1 {condition}, label %{yes.label}, label %{no.label}"
        return yes, no

    @contextmanager
    def at(self, block: Block) -> Iterator[None]:
        """Adds lines to another block."""
        current, self.block = self.block, block
        try:
            yield
        finally:
            self.block = current

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        """A branch whose body changes only memory."""
        self.block, after = self.fork(condition)
        yield
        self.jump(after)
        self.block = after

    @contextmanager
    def counting(self, count: Index) -> Iterator[Index]:
        """A loop from 0 to `count`, whose body changes only memory."""
        if count == 1:
            yield 0
            return
        header, index = self.new_block(), self.new_name()
        inputs = [f"[0, %{self.block.label}]"]
        header.phis.append((index, "i64", inputs))
        self.jump(header)
        self.block = header
        self.block, after = self.fork(self.emit(f"icmp slt i64 {index}, {count}"))
        yield index
        inputs.append(f"[{self.emit(f'add nsw i64 {index}, 1')}, %{self.block.label}]")
        self.jump(header)
        self.block = after
