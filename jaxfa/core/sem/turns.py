"""How a table of values changes when exploratory factors turn, which changes no moment.

New factors are H times the old. Their loadings and other effects are then multiplied by H^-1, and
their own regressions, means and covariances by H. Tables are `(..., groups, rows)`, padded.
"""

from dataclasses import field
from typing import NamedTuple

import numpy as np

from jaxfa.core.namespace import STATIC, Tensor, namespace, pick, pytree


class BlockRows(NamedTuple):
    """The rows that involve the `k` factors of one `efa()` block."""

    effects: Tensor  # (any, k): loadings, and regressions on the factors
    levels: Tensor  # (any, k): their regressions, their means, and their covariances with others
    among: Tensor  # (k, k)
    places: Tensor  # (groups, rows): where each is in the table followed by those three, turned

    def turned(self, values: Tensor, forward: Tensor, inverse: Tensor) -> Tensor:
        """The table after this block's factors are multiplied by H, which is `forward`.

        Its leading axes must be those of `values`.
        """
        xp, lead = namespace(values, forward), values.shape[:-1]
        forward, inverse = forward[..., None, :, :], inverse[..., None, :, :]
        parts = (
            pick(values, self.effects) @ inverse,
            pick(values, self.levels) @ forward.mT,
            forward @ pick(values, self.among) @ forward.mT,
        )
        whole = xp.concatenate([values, *(part.reshape(*lead, -1) for part in parts)], axis=-1)
        return pick(whole.reshape(*lead[:-1], -1), self.places)


@pytree
class Turn:
    """The factors that turn as one: a block in one group, and all that share its loadings."""

    blocks: tuple[BlockRows, ...]
    # Places in the flattened table, for the block and group whose variances are fixed at 1.
    loadings: Tensor  # (p, k)
    covariances: Tensor  # (k, k)
    residuals: Tensor  # (groups that take part, p): the items' residual variances
    is_free: Tensor  # (groups, rows)
    oblique: bool = field(metadata=STATIC)

    @property
    def n_directions(self) -> int:
        k = len(self.covariances)
        return k * (k - 1) // (1 if self.oblique else 2)

    def phi(self, values: Tensor) -> Tensor:
        return _picked(values, self.covariances)

    def raw_pattern(self, values: Tensor) -> Tensor:
        return _picked(values, self.loadings)

    def pattern(self, values: Tensor) -> Tensor:
        """The `(p, k)` loadings of items that are standardised by the block's own variances.

        As in lavaan, those leave out what covariates and other factors explain.
        """
        loadings, unique = self.raw_pattern(values), _picked(values, self.residuals).mean(-2)
        total = (loadings @ self.phi(values) * loadings).sum(-1) + unique
        return loadings / namespace(values).sqrt(abs(total))[..., None]

    def cells(self, values: Tensor) -> Tensor:
        """`(p + k, k)`: all that a rotation depends on, the pattern above the correlations."""
        return namespace(values).concatenate([self.pattern(values), self.phi(values)], axis=-2)

    def turned(self, values: Tensor, forward: Tensor, inverse: Tensor) -> Tensor:
        """Fixed values stay exactly as they are."""
        turned = values
        for block in self.blocks:
            turned = block.turned(turned, forward, inverse)
        return namespace(turned).where(self.is_free, turned, values)

    def changes(self, values: Tensor, generators: Tensor) -> Tensor:
        """`(..., generators, groups, rows)`: the derivative of `turned` by t, where H = I + t E."""
        xp, eye = namespace(values, generators), np.eye(generators.shape[-1])
        spread = xp.broadcast_to(
            values[..., None, :, :], (*values.shape[:-2], generators.shape[-3], *values.shape[-2:])
        )
        # One block's values are at most quadratic in H, so a central difference is exact.
        ahead, back = eye + generators, eye - generators
        pairs = (
            (b.turned(spread, ahead, back), b.turned(spread, back, ahead)) for b in self.blocks
        )
        return xp.asarray(sum(one - other for one, other in pairs)) / 2

    def directions(self, values: Tensor) -> Tensor:
        """The `changes` that keep the factors' variances, and so fit the data equally well."""
        eye = np.eye(len(self.covariances))
        first, second = np.nonzero(1 - eye if self.oblique else np.triu(1 - eye))
        adding = eye[first, :, None] * eye[second, None]  # some of one factor to another
        if not self.oblique:
            return self.changes(values, adding - adding.mT)
        shrinking = eye[first, :, None] * eye[first, None]
        phi = _picked(self.phi(values), first * len(eye) + second)
        return self.changes(values, adding - phi[..., None, None] * shrinking)


def _picked(matrices: Tensor, places: Tensor) -> Tensor:
    return pick(matrices.reshape(*matrices.shape[:-2], -1), places)
