"""The old names, until their users have switched."""

from lowering.core.weights import Weights
from lowering.linalg.builder import LinalgBuilder
from lowering.linalg.marks import MARK, Marks
from lowering.linalg.options import LinalgOptions
from lowering.memory.description import Memory

__all__ = ["MARK", "MarkingBuilder"]


class MarkingBuilder(LinalgBuilder):
    OPTIONS = LinalgOptions()

    def __init__(self, weights: Weights, memory: Memory) -> None:
        marks = Marks(memory.operators, memory.values)
        super().__init__(weights, self.OPTIONS, marks)
        self.places = marks.places
