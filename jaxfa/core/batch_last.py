"""`vmap` that keeps the batch axis last in every intermediate value.

`jax.vmap(f, -1, -1)` moves the batch to the front at the first broadcast, which leaves inner
loops of three or four numbers. Mapping one primitive at a time keeps it last, so that vector
units run across datasets. That makes a solver step on 9 to 20 variables two to three times faster.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from jaxfa.core.namespace import T

# Fast paths only: `jax.vmap` maps any other primitive.
_ELEMENTWISE = frozenset(
    "abs add add_any and convert_element_type div eq exp ge gt integer_pow is_finite le log lt "
    "max min mul ne neg not or rsqrt select_n sqrt square stop_gradient sub".split()
)
_MOST_FUSED = 2**16  # multiplications in a product
_LONGEST_CHAIN = 8
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


class _Value(NamedTuple):
    array: jax.Array
    batched: bool


def batch_last(function: Callable[..., T], chained: bool = False) -> Callable[..., T]:
    """Map `function` over the last axis of all its arguments but the final, shared one.

    `chained` writes short sums as additions, which a GPU fuses with the work around them.
    """

    def mapped(*arguments: object) -> T:
        *stacks, shared = arguments
        lanes = jax.tree.leaves(stacks)[0].shape[-1]
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), stacks)
        program, shapes = jax.make_jaxpr(lambda *one: function(*one, shared), return_shape=True)(
            *one
        )
        results = _evaluate(program, [_Value(x, True) for x in jax.tree.leaves(stacks)], chained)
        full = [
            _spread(result, shape.shape, lanes)
            for result, shape in zip(results, jax.tree.leaves(shapes), strict=True)
        ]
        return jax.tree.unflatten(jax.tree.structure(shapes), full)

    return mapped


def _evaluate(
    program: core.ClosedJaxpr,  # type: ignore[name-defined]  # missing from newer stubs
    arguments: Sequence[_Value],
    chained: bool,
) -> list[_Value]:
    jaxpr = program.jaxpr
    known = {var: _Value(c, False) for var, c in zip(jaxpr.constvars, program.consts, strict=True)}
    known.update(zip(jaxpr.invars, arguments, strict=True))

    def read(var: core.Var | core.Literal) -> _Value:
        return _Value(var.val, False) if isinstance(var, core.Literal) else known[var]

    products = (equation for equation in jaxpr.eqns if equation.primitive.name == "dot_general")
    factors = {var for product in products for var in product.invars if isinstance(var, core.Var)}
    for equation in jaxpr.eqns:
        results = _apply(equation, [read(var) for var in equation.invars], chained)
        if equation.primitive.name in _ELEMENTWISE and equation.outvars[0] in factors:
            # A product reads each number many times, and XLA would compute it afresh for each.
            results = [_Value(lax.optimization_barrier(results[0].array), results[0].batched)]
        known.update(zip(equation.outvars, results, strict=True))
    return [read(var) for var in jaxpr.outvars]


def _apply(equation: core.JaxprEqn, operands: list[_Value], chained: bool) -> list[_Value]:
    primitive, params = equation.primitive, equation.params
    if primitive.name in _CALLS:
        return _evaluate(params[_CALLS[primitive.name]], operands, chained)

    def bind(*arrays: jax.Array) -> list[jax.Array]:
        result = primitive.bind(*arrays, **primitive.get_bind_params(params))
        return result if primitive.multiple_results else [result]

    arrays = [operand.array for operand in operands]
    lanes = next((array.shape[-1] for array, batched in operands if batched), None)
    if lanes is None:
        return [_Value(result, False) for result in bind(*arrays)]
    if primitive.name in _ELEMENTWISE:
        shape = _shaped(equation.outvars[0]).shape
        results = bind(*(_spread(operand, shape, lanes) for operand in operands))
    elif primitive.name == "broadcast_in_dim":
        shape = params["shape"]
        axes = params["broadcast_dimensions"]
        results = [lax.broadcast_in_dim(arrays[0], (*shape, lanes), (*axes, len(shape)))]
    elif primitive.name in ("concatenate", "stack"):
        shapes = (_shaped(var).shape for var in equation.invars)
        results = bind(*(_spread(*pair, lanes) for pair in zip(operands, shapes, strict=True)))
    elif primitive.name == "dot_general" and _is_small_product(equation, operands):
        results = [_sum(*_terms(equation, operands, lanes), chained)]
    elif primitive.name == "reduce_sum":
        results = [_sum(arrays[0], tuple(params["axes"]), chained)]
    elif primitive.name == "gather" and not operands[1].batched:
        results = [_gather(equation, arrays[0], arrays[1])]
    else:
        results = jax.vmap(bind, [-1 if batched else None for _, batched in operands], -1)(*arrays)
    return [_Value(result, True) for result in results]


def _shaped(var: core.Var | core.Literal) -> jax.core.ShapedArray:
    assert isinstance(var.aval, jax.core.ShapedArray)
    return var.aval


def _spread(value: _Value, shape: tuple[int, ...], lanes: int) -> jax.Array:
    full = (*shape, lanes)
    if not value.batched:
        return lax.broadcast_in_dim(value.array, full, range(jnp.ndim(value.array)))
    if value.array.shape == full:
        return value.array
    return lax.broadcast_in_dim(value.array, full, (*range(value.array.ndim - 1), len(shape)))


def _gather(equation: core.JaxprEqn, operand: jax.Array, indices: jax.Array) -> jax.Array:
    """Indices that all datasets share pick whole runs of lanes."""
    params = equation.params
    rank = _shaped(equation.outvars[0]).ndim
    numbers = params["dimension_numbers"]
    numbers = numbers._replace(offset_dims=(*numbers.offset_dims, rank))
    sizes = (*params["slice_sizes"], operand.shape[-1])
    return lax.gather(
        operand, indices, numbers, sizes, mode=params["mode"], fill_value=params["fill_value"]
    )


def _is_small_product(equation: core.JaxprEqn, operands: list[_Value]) -> bool:
    """The others are left to the library: those with a shared matrix, and large ones."""
    (contracted, _), (stacked, _) = equation.params["dimension_numbers"]
    shape = _shaped(equation.invars[0]).shape
    result = _shaped(equation.outvars[0]).shape
    work = math.prod(shape[axis] for axis in contracted) * math.prod(result[len(stacked) :])
    return work <= _MOST_FUSED and all(batched for _, batched in operands)


def _sum(terms: jax.Array, axes: tuple[int, ...], chained: bool) -> jax.Array:
    if not chained or not all(0 < terms.shape[axis] <= _LONGEST_CHAIN for axis in axes):
        return lax.reduce_sum(terms, axes)
    for axis in sorted(axes, reverse=True):
        parts = (lax.index_in_dim(terms, i, axis, False) for i in range(terms.shape[axis]))
        terms = functools.reduce(lax.add, parts)
    return terms


def _terms(
    equation: core.JaxprEqn, operands: list[_Value], lanes: int
) -> tuple[jax.Array, tuple[int, ...]]:
    """A matrix product as a multiplication and the axes to sum, which XLA fuses into one loop."""
    result = _shaped(equation.outvars[0])
    contracted, stacked = equation.params["dimension_numbers"]
    depth = len(contracted[0])
    factors, placed = [], depth + len(stacked[0])
    for var, operand, summed, common in zip(
        equation.invars, operands, contracted, stacked, strict=True
    ):
        shape, leading = _shaped(var).shape, (*summed, *common)
        array = jnp.moveaxis(_spread(operand, shape, lanes), leading, tuple(range(len(leading))))
        own = len(shape) - len(leading)
        axes = (*range(len(leading)), *range(placed, placed + own), result.ndim + depth)
        full = (*array.shape[:depth], *result.shape, lanes)
        factors.append(lax.broadcast_in_dim(array.astype(result.dtype), full, axes))
        placed += own
    return lax.mul(*factors), tuple(range(depth))
