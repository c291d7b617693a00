"""Compiles an environment from its Python source, to machine code that gives the same bits.

The front end (`statements`, `expressions`, `calls`) runs the source on symbolic `values`, inlining each call,
and writes LLVM's text as it goes. What it learns of the types in the `heap` may outdate what it has written,
so `program` runs it again until nothing changes. Calls of builtins and NumPy are entries of the `library`.

Whatever cannot be compiled becomes a bail-out: the code returns the number of the place, and the episode is
played from its seed in Python. So does any exception that the source does not catch.
"""
