"""Writes case.npz: inputs for pooling.onnxtxt, and the answers that NumPy gives."""

import numpy as np

scores = np.arange(16, dtype=np.float32).reshape(2, 8) / 4
mask = np.array([[1, 1, 1, 1, 0, 0, 0, 0], [1, 1, 1, 1, 1, 1, 1, 1]], np.int64)
mean = scores.mean(1, where=mask == 1, keepdims=True)
arrays = {"in:scores": scores, "in:mask": mask, "out:mean": mean, "out:positions": mask.cumsum(1)}
np.savez("case.npz", **arrays)
