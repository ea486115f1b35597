"""Emitting a fused expression: as the kernel of the product that it reads, or else as linalg."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from lowering.codegen.kernels.body import KernelBody
from lowering.codegen.kernels.deferred import Deferred, Factors, Product, RowReduction
from lowering.codegen.kernels.product import ProductKernel
from lowering.core import sizes
from lowering.core.scopes import Scoped
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor
from lowering.linalg.body import Body, Scalar
from lowering.linalg.channels_last import as_stored
from lowering.linalg.emitter import Emitter
from lowering.linalg.values import Fused, Values
from lowering.mlir.bindings import Value

_Kind = TypeVar("_Kind", bound=Deferred)


class KernelValues(Values):
    """Whatever a kernel cannot compute as it goes is emitted by itself, and loaded."""

    def __init__(self, emitter: Emitter) -> None:
        super().__init__(emitter)
        self.threads: Dim = 1
        # The text of the functions that kernels call, by name.
        self.functions: dict[str, str] = {}
        self._products = Scoped[int, list[Product]](emitter.scopes)

    def body(self) -> KernelBody:
        return KernelBody(self._emitter)

    def product(self, factors: Factors) -> Tensor:
        dtype = factors.format.accumulator

        def element(body: Body, at: Sequence[Scalar]) -> Scalar:
            assert isinstance(body, KernelBody)
            return body.sum_of(handle, dtype, at) or body.load(self.value(handle.tensor), dtype, at)

        handle = Product(element, None, 1, True, factors)
        handle.tensor = Tensor(factors.left.builder, dtype, factors.shape, handle)
        self._products.once(len(self._emitter.scopes.open), list).append(handle)
        return handle.tensor

    def row_reduction(
        self, combine: str, terms: Tensor, shape: Shape, by_itself: Callable[[], Tensor]
    ) -> Tensor:
        def element(body: Body, at: Sequence[Scalar]) -> Scalar:
            def term(column: Scalar) -> Scalar:
                return self.read(body, terms, [*at, column])

            assert isinstance(body, KernelBody)
            held = body.reduction(combine, terms.dtype, at, terms.shape[-1], term)
            return held or body.load(self.value(handle.tensor), terms.dtype, at)

        plain = self.fuse(element, [terms])
        handle = RowReduction(
            element, lambda: self.value(by_itself()), plain.depth, True, sources=plain.sources
        )
        handle.tensor = Tensor(terms.builder, terms.dtype, shape, handle)
        return handle.tensor

    def deferred(self, x: Tensor, kind: type[_Kind]) -> list[_Kind]:
        """Returns what `x` waits for of this kind, each after those that it reads itself."""
        seen: dict[Fused, None] = {}

        def visit(fused: Fused) -> None:
            if fused not in seen and fused not in self._emitted:
                for source in fused.sources:
                    visit(source)
                seen[fused] = None

        if isinstance(x.handle, Fused):
            visit(x.handle)
        return [fused for fused in seen if isinstance(fused, kind)]

    def product_in(self, x: Tensor) -> Product | None:
        return next(reversed(self.deferred(x, Product)), None)

    def scores_in(self, x: Tensor) -> Product | None:
        """Returns the product that `x` reads, if another may compute it a few rows at a time."""
        product = self.product_in(x)
        if product is None or product.factors.has_weights or product.factors.is_side_by_side:
            return None
        return None if self.product_in(product.factors.left) else product

    def emit_products(self) -> None:
        """Call this before a loop, whose body would compute them in each iteration."""
        for depth in range(len(self._emitter.scopes.open), 0, -1):
            products = self._products.get(depth) or []
            for product in reversed(products):
                if not product.is_computed:
                    self.value(product.tensor)
            products.clear()

    def _emit(self, x: Tensor) -> Value:
        if 0 in x.shape or isinstance(x.handle, RowReduction):
            return super()._emit(x)
        for reduction in self.deferred(x, RowReduction):
            self.value(reduction.tensor)
        if (stored := as_stored(x)) is not x and self.product_in(stored):
            self.value(stored)
        if (product := self.product_in(x)) and keeps_rows(product.factors.shape, x.shape):
            kernel = ProductKernel(self._emitter, self, self.threads, self.functions)
            inner = self.scores_in(product.factors.left)
            if (value := kernel.emit(product, x, inner)) is not None:
                return value
        return super()._emit(x)


def keeps_rows(shape: Shape, other: Shape) -> bool:
    """Whether a reshape leaves the last axis as it is."""
    if not shape or not other or shape[-1] != other[-1]:
        return False
    return sizes.product(shape[:-1]) == sizes.product(other[:-1])
