"""The old name, until its user has switched."""

from lowering.linalg.options import LinalgOptions
from lowering.memory.marks import MarkingBuilder


class FlatWeightsBuilder(MarkingBuilder):
    OPTIONS = LinalgOptions(flat_weights=True)
