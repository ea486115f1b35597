"""The dependencies. They are here because no environment marker tells a free-threaded Python."""

import sysconfig

from setuptools import setup

dependencies = [
    "ml_dtypes>=0.5.4",
    "numpy>=2",
    "onnx>=1.24",
    "onnx-ir>=1.2,<2",
    "onnxruntime>=1.32",
    "rich>=13",
]
# Only --emit needs this, for its copy of upstream MLIR's Python bindings. It does not need torch.
# It has no wheel for free-threaded Python, or for Windows on Arm.
if not sysconfig.get_config_var("Py_GIL_DISABLED"):
    dependencies.append(
        'torch-mlir>=20261001; sys_platform != "win32" or platform_machine != "ARM64"'
    )

setup(install_requires=dependencies)
