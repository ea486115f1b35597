"""The search for subnormals in the inputs of IREE and XLA."""

import ml_dtypes
import numpy as np
import pytest
from onnx_ir import DataType

from lowering.common.errors import RunError
from lowering.common.ports import Port
from lowering.engines.subnormals import run_checked


@pytest.mark.parametrize("dtype", [DataType.BFLOAT16, DataType.FLOAT, DataType.DOUBLE])
def test_it_finds_the_least_and_the_greatest_and_nothing_else(dtype):
    info, ports = ml_dtypes.finfo(dtype.numpy()), [Port("x", dtype.name.lower(), (None,))]
    harmless = [0.0, -0.0, info.tiny, -info.tiny, np.inf, np.nan, info.max]
    x, calls = np.resize(np.array(harmless, dtype.numpy()), 100_000), []

    def run(arrays):
        calls.append(arrays)
        return [np.float32([len(calls)])]

    run_checked(run, ports, ports, [x])
    assert len(calls) == 1
    for subnormal in (info.smallest_subnormal, info.smallest_subnormal - info.tiny):
        x[-1] = subnormal
        with pytest.raises(RunError, match="subnormal float in 'x'"):
            run_checked(run, ports, ports, [x])
