"""The values that flags can take. Apart from `options`, so that `--help` need not import onnx."""

POW_MODES = ("ort", "cast-exponent")
CONSENTS = ("precision", "overflow", "interface")
WEIGHT_MODES = ("embedded", "arguments")
DIALECTS = ("linalg", "tosa", "memref")
TOSA_EXTENSIONS = ("bf16", "controlflow")
ENGINES = ("jit", "iree")
