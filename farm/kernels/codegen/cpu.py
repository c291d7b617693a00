"""The processor to compile for. Numba's `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` choose another."""

import os

import llvmlite.binding as llvm


def _name_and_features() -> tuple[str, str]:
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if name == "generic" else None)
    if features is not None:
        return name, features
    try:
        return name, llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        return name, ""


TRIPLE = llvm.get_process_triple()
NAME, FEATURES = _name_and_features()

_ENABLED = set(FEATURES.split(","))
_IS_X86 = TRIPLE.startswith("x86")
_NARROW_LANES = 8 if _ENABLED & {"+avx", "+avx2"} else 4

HAS_FMA = not _IS_X86 or bool(_ENABLED & {"+fma", "+avx512f"})
LANES = 16 if "+avx512f" in _ENABLED else _NARROW_LANES
"""How many float32 values a vector register holds. Every vector has this many elements, whatever its type."""
REGISTERS = 16 if _IS_X86 and LANES < 16 else 32
