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
    "xxhash>=3",
]
# Only --emit needs these. llvmlite writes object files. torch-mlir has a copy of upstream MLIR's
# Python bindings, and does not need torch.
# It has no wheel for free-threaded Python, or for Windows on Arm.
if not sysconfig.get_config_var("Py_GIL_DISABLED"):
    dependencies += [
        f'{package}; sys_platform != "win32" or platform_machine != "ARM64"'
        for package in ("llvmlite>=0.50", "torch-mlir>=20261001")
    ]

setup(install_requires=dependencies)
