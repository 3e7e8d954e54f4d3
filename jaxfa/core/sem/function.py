"""An SEM as a pure function that JAX can map and differentiate."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxfa.core.implicit import solution_of
from jaxfa.core.inference import inverse_information
from jaxfa.core.namespace import Tensor
from jaxfa.core.numerics import lapack
from jaxfa.core.sem import sample as samples
from jaxfa.core.sem.analysis import SEMProgram
from jaxfa.core.sem.plan import SEMPlan
from jaxfa.core.sem.reading import SEMParameters
from jaxfa.core.sem.rotation import restoring
from jaxfa.core.sem.solver import half_with_gradient
from jaxfa.core.traced import TracedRunner


class SEMSolution(NamedTuple):
    """The result of the function that `SEM.function` makes, as a named tuple of JAX arrays.

    Attributes:
        estimates, defined, standardized, implied, implied_mean, discrepancy, chi_square, status,
            admissible, n_starts, n_optima: As in an `SEMFit`.
    """

    estimates: Tensor
    defined: Tensor
    standardized: Tensor
    implied: Tensor
    implied_mean: Tensor | None
    discrepancy: Tensor
    chi_square: Tensor
    status: Tensor
    admissible: Tensor
    n_starts: Tensor
    n_optima: Tensor


def solve(
    program: SEMProgram,
    parameters: SEMParameters,
    cov: jax.Array,
    n_obs: jax.Array,
    mean: jax.Array | None,
) -> SEMSolution:
    """The stages of `program`, followed by the derivative of their solution."""
    problem = jax.tree.map(jnp.asarray, program.problem)
    plan, discrepancy = problem.plan, problem.method.discrepancy
    frozen = samples.of_matrix(*lax.stop_gradient((cov, n_obs, jnp.array(True), mean)))
    estimate = program(TracedRunner(), frozen, None)

    sample = samples.differentiable(frozen, cov, n_obs, mean)
    target = problem.target(sample)
    base, found = plan.base(target.cov, target.mean), problem.about_origin(estimate.values, target)
    start = jnp.asarray(lax.stop_gradient(plan.free_of(found)))
    held = plan.spare > 0
    if plan.bounds is not None:
        held |= (start <= plan.bounds[0]) | (start >= plan.bounds[1])

    def gradient(free: jax.Array) -> Tensor:
        return half_with_gradient(discrepancy, free, target, base, plan)[1]

    frozen_data = lax.stop_gradient((target, base))
    information = program.solver.information(start, frozen_data, plan)
    border = plan.border(information, plan.values(frozen_data[1], start))
    if border is None:
        free = solution_of(lambda free: jnp.where(held, free - start, gradient(free)), start)
    else:
        free = _on_border(gradient, start, held, jnp.asarray(border), base, plan)
    misfit = 2 * half_with_gradient(discrepancy, free, target, base, plan)[0] - target.least
    misfit = estimate.discrepancy + (misfit - lax.stop_gradient(misfit))  # the solver's digits
    values = plan.values(base, free) + problem.shift(target)
    for one in program.rotators:
        if one.turn.n_directions:
            point = one.point(TracedRunner(), lax.stop_gradient(values))
            turning = one.turn.cells(values), point, one.rotator.solver, one.rotator.settings
            inverse = restoring(*turning)
            values = one.turn.turned(values, lapack.inverse(inverse), inverse)
    implied = plan.implied(values)
    fields = parameters.fields(values)
    return SEMSolution(
        fields["estimates"],
        fields["defined"],
        fields["standardized"],
        implied.cov[0],
        None if implied.mean is None else implied.mean[0],
        misfit,
        jnp.asarray(problem.method.rules(problem.fitted(sample, None, values, misfit)).test.chisq),
        estimate.status,
        estimate.admissible,
        estimate.n_starts,
        estimate.n_optima,
    )


def _on_border(
    gradient: Callable[[jax.Array], Tensor],
    start: jax.Array,
    held: Tensor,
    border: jax.Array,
    base: Tensor,
    plan: SEMPlan,
) -> jax.Array:
    """Attaches derivatives to a constrained solution, by Lagrange's conditions.

    The first rows of `border` forbid rotations, and the others are the binding constraints.
    """
    binding, n_turns = border.any(axis=1), sum(turn.n_directions for turn in plan.turns)

    def limits(free: jax.Array) -> jax.Array:
        own = (
            [] if plan.constraints is None else [plan.constraints.formulas(plan.values(base, free))]
        )
        return jnp.concatenate([border[:n_turns] @ (free - start), *own])

    def conditions(unknowns: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        free, multipliers = unknowns
        gaps, back = jax.vjp(limits, free)
        balance = gradient(free) - back(jnp.where(binding, multipliers, 0))[0]
        return jnp.where(held, free - start, balance), jnp.where(binding, gaps, multipliers)

    loose = jnp.where(held, 0, border)
    inverse = inverse_information(loose @ loose.T, ~binding)
    return solution_of(conditions, (start, inverse @ loose @ gradient(start)))[0]
