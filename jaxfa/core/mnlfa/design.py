"""Covariates as the terms of a design. People run along the last axis."""

import numpy as np

from jaxfa.core.namespace import Tensor, namespace

CONSTANT = 1e-13  # a relative spread

Term = tuple[tuple[int, int, int | None], ...]  # a product: covariate, power, category's code


def centres_of(covariates: Tensor, weights: Tensor) -> Tensor:
    """Their means. One with two values codes groups, so its zero stays if it is in range."""
    xp = namespace(covariates, weights)
    counted = xp.isfinite(covariates) & (weights != 0)
    low = xp.where(counted, covariates, np.inf).min(-1)
    high = xp.where(counted, covariates, -np.inf).max(-1)
    weights = xp.where(counted, weights, 0)
    mean = (xp.where(counted, covariates, 0) * weights).sum(-1) / weights.sum(-1)
    is_binary = (~counted | (covariates == low[:, None]) | (covariates == high[:, None])).all(-1)
    centres = xp.where(
        is_binary,
        xp.where((low <= 0) & (high >= 0), 0, low),
        xp.where(xp.abs(mean) > CONSTANT * (high - low), mean, 0),
    )
    # If a constant were centred, its rounding errors would pass for variation.
    return xp.where(high - low > CONSTANT * xp.abs(high), centres, 0)


def design_of(terms: tuple[Term, ...], covariates: Tensor) -> Tensor:
    """`(terms, people)`: each term's value, from covariates that are centred already."""
    xp, rows = namespace(covariates), []
    for term in terms:
        row = xp.ones(covariates.shape[1:])
        for covariate, power, code in term:
            own = covariates[covariate]
            row = row * (
                own**power if code is None else xp.where(xp.isnan(own), np.nan, own == code)
            )
        rows.append(row)
    return xp.stack(rows) if rows else xp.zeros((0, *covariates.shape[1:]))
