"""One graph for policies of any library.

`from_torch` and `from_onnx` read into `tensors.Graph`, with the help of `layers`. `lowering` turns it into a
`Network` for farm's kernels, and `check` holds that against the policy's own runtime.
"""
