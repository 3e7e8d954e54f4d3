"""Functions of a model's labelled parameters: what `:=` defines, and what constraints demand."""

import functools
from collections.abc import Callable
from dataclasses import field
from typing import NamedTuple

import jax

from jaxfa.core.namespace import STATIC, Tensor, namespace, pytree
from jaxfa.core.precision import float64


@pytree
class Definitions:
    labelled: Tensor  # (2, labels): the group and row of each label that they use
    function: Callable[[Tensor], Tensor] = field(metadata=STATIC)  # along the last axis

    def inputs(self, values: Tensor) -> Tensor:
        return values[..., self.labelled[0], self.labelled[1]]

    def __call__(self, values: Tensor) -> Tensor:
        return self.function(self.inputs(values))

    def slopes(self, values: Tensor) -> Tensor:
        """`(formulas, labels)`: their derivatives by the labelled parameters of one table."""
        with float64():
            return namespace(values).asarray(_jacobian(self.function)(self.inputs(values)))


@functools.lru_cache(maxsize=32)
def _jacobian(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], jax.Array]:
    return jax.jit(jax.jacfwd(function))


class Constraints(NamedTuple):
    """Each formula must be zero, or else at least zero."""

    formulas: Definitions
    is_equality: Tensor
