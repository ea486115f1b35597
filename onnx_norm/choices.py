"""Exit statuses, and the names that flags take. `--help` reads this, so it imports no onnx."""

DONE, NOT_DONE, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
# Each has a class in the file of its name under emit/.
BACKENDS = ("linalg", "tosa", "stablehlo", "memref", "object", "native", "iree")
ENGINES = ("native", "jit", "iree", "xla")
# The consumers that we can run, each with a built-in target of the same name.
CONSUMER_NAMES = ("ort", "onnx-mlir", "openvino", "webgpu")
