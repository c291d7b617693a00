"""What compiled code does in place of calls of the builtins, the standard library and NumPy.

An entry is either an emitter, which writes instructions, or a model: plain Python that the front end inlines
in place of the real function. Each must give the real one's bits, or bail out.
"""
