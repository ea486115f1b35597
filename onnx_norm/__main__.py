import sys

from onnx_norm.cli import main

sys.exit(main())
