"""Exit codes, and the values of flags. Apart from `options`, so that `--help` imports no onnx."""

BAD_INPUT, INTERRUPTED = 2, 130
POW_MODES = ("ort", "cast-exponent")
OPT_INS = ("precision", "overflow", "nonfinite", "interface")
FLOAT_TYPES = ("float32", "float16")
INTERFACES = ("int32", "floats", "quantized")
WEIGHT_MODES = ("embedded", "arguments")
# Two extensions, and the floating-point profile.
TOSA_FEATURES = ("bf16", "controlflow", "float")
# The consumers that we can run, each with a built-in target of the same name.
CONSUMER_NAMES = ("ort", "onnx-mlir", "openvino", "webgpu")
