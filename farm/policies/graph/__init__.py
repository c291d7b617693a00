"""One graph for policies of any library.

`from_torch` and `from_onnx` read into `tensors.Graph`, with the help of `layers`. `to_network` turns it into
a `Network` for farm's kernels, and `check` compares that with the policy's own runtime.
"""
