"""The `efa()` blocks of a table: their covariances, and which factors turn together."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.core.sem.turns import BlockRows, Turn
from jaxfa.data.syntax.constraints import Affine
from jaxfa.data.syntax.table import Key, Row, key_of


def factors_by_block(blocks: Mapping[str, str]) -> dict[str, list[str]]:
    return {
        name: [f for f in blocks if blocks[f] == name] for name in dict.fromkeys(blocks.values())
    }


def items_of(factor: str, rows: list[Row]) -> list[str]:
    return [row.rhs for row in rows if row.op == "=~" and row.lhs == factor != row.rhs]


def with_covariances(
    table: list[list[Row]], blocks: Mapping[str, str], orthogonal: Collection[str], equal: bool
) -> list[list[Row]]:
    """A block's factors covary, unless its rotation is `orthogonal` and their variances are fixed.

    `equal` is whether `group_equal` ties the covariances of factors.
    """
    completed = []
    for listed in table:
        rows = {row.key: row for row in listed}
        for block, factors in factors_by_block(blocks).items():
            for a, b in itertools.combinations(factors, 2):
                row = rows.get(key_of(a, "~~", b), Row(a, "~~", b, equal=equal))
                if row.line is None or row.fixed is None:
                    at_zero = block in orthogonal and rows[a, "~~", a].fixed is not None
                    rows[row.key] = dataclasses.replace(row, fixed=0.0 if at_zero else None)
        completed.append(list(rows.values()))
    return completed


def _partners(rows: list[Row], factors: list[str], block: str) -> tuple[Array, Array]:
    """The `effects` and `levels` of `BlockRows`."""
    place = {row.key: i for i, row in enumerate(rows)}
    found: dict[tuple[Key, ...], bool] = {}
    for row in rows:
        left, op, right = row.key
        if left in factors and right in factors and op == "~":
            raise _refusal(row, f"the factors of the block {block!r} cannot cause one another")
        if (left in factors) == (right in factors):
            continue
        keys = [key_of(f, op, right) if left in factors else key_of(left, op, f) for f in factors]
        if lacking := [f for f, key in zip(factors, keys, strict=True) if key not in place]:
            if all(rows[place[key]].fixed == 0 for key in keys if key in place):
                continue
            raise _refusal(
                row,
                f"a rotation mixes the factors of the block {block!r}, so {lacking[0]!r} needs "
                f"its own counterpart of {row.name}",
            )
        found[tuple(keys)] = op == "~" and right in factors
    effects, levels = (
        [[place[key] for key in keys] for keys, is_effect in found.items() if is_effect == wanted]
        for wanted in (True, False)
    )
    return np.array(effects), np.array(levels, int).reshape(-1, len(factors))


def _refusal(row: Row, reason: str) -> InputError:
    return row.line.error(f"{reason}.") if row.line else InputError(f"In the model, {reason}.")


class _Block:
    def __init__(self, name: str, factors: list[str], rows: list[Row]) -> None:
        place = {row.key: i for i, row in enumerate(rows)}
        self.name = name
        self.effects, self.levels = _partners(rows, factors, name)
        self.among = np.array([[place[key_of(a, "~~", b)] for b in factors] for a in factors])
        items = items_of(factors[0], rows)
        if len(items) < len(factors):
            raise InputError(f"The block {name!r} has more factors than items.")
        self.loadings = np.array([[place[item, "~", f] for f in factors] for item in items])
        self.residuals = np.array([place[item, "~~", item] for item in items])

    def in_groups(self, groups: list[int], n_groups: int, length: int) -> BlockRows:
        # A dummy row avoids an empty array on the device.
        levels = self.levels if len(self.levels) else self.among[:1]
        turned = np.concatenate([self.effects.ravel(), levels.ravel(), self.among.ravel()])
        places = np.tile(np.arange(length), (n_groups, 1))
        for i, row in enumerate(turned):  # `among` comes last, and overwrites a dummy row
            places[groups, row] = length + i
        places += (length + len(turned)) * np.arange(n_groups)[:, None]
        return BlockRows(*(np.int32(part) for part in (self.effects, levels, self.among, places)))  # type: ignore[arg-type]


def turns_of(
    table: list[list[Row]], affine: Affine, blocks: Mapping[str, str], length: int
) -> tuple[Turn, ...]:
    """The sets of factors that rotate together. `length` is that of a padded table.

    It raises `InputError` if a rotation would break one of the model's constraints.
    """
    turns = tuple(_turns(table, affine, blocks, length))
    for turn in turns:
        _require_invariant(turn, table, affine)
    return turns


def _turns(
    table: list[list[Row]], affine: Affine, blocks: Mapping[str, str], length: int
) -> Iterator[Turn]:
    n_groups, n_rows = len(table), len(table[0])
    basis, offset = affine.basis.reshape(n_groups, n_rows, -1), affine.offset.reshape(n_groups, -1)
    is_free = np.pad(basis.any(axis=-1), ((0, 0), (0, length - n_rows)))
    sharing: dict[bytes, list[tuple[_Block, int]]] = {}
    for name, factors in factors_by_block(blocks).items():
        block = _Block(name, factors, table[0])
        for group in range(n_groups):
            sharing.setdefault(basis[group, block.loadings].tobytes(), []).append((block, group))
    for members in sharing.values():
        scaled = [(b, g) for b, g in members if (offset[g, b.among.diagonal()] == 1).all()]
        if not scaled:
            block, group = members[0]
            raise InputError(
                f"The factors of the block {block.name!r} must have variances of 1"
                f"{f' in group {group + 1}' * (n_groups > 1)}, unless all their loadings equal "
                "those of factors that have. A rotation leaves no single loading to be freed."
            )
        anchor, group = scaled[0]
        groups = {block: [g for one, g in members if one is block] for block, _ in members}
        yield Turn(
            tuple(block.in_groups(own, n_groups, length) for block, own in groups.items()),
            np.int32(anchor.loadings + group * length),  # type: ignore[arg-type]
            np.int32(anchor.among + group * length),  # type: ignore[arg-type]
            np.int32(anchor.residuals + np.array(groups[anchor])[:, None] * length),  # type: ignore[arg-type]
            is_free,
            oblique=bool(is_free[group, anchor.among].any()),
        )


def _require_invariant(turn: Turn, table: list[list[Row]], affine: Affine) -> None:
    """Rotate arbitrary values, and refuse the first row whose constraint no longer holds."""
    rng, k, n_rows = np.random.default_rng(0), len(turn.covariances), len(table[0])
    flat = affine.offset + affine.basis @ rng.uniform(-0.5, 0.5, len(affine.owners)) / k
    values = np.zeros(turn.is_free.shape)
    values[:, :n_rows] = flat.reshape(len(table), n_rows)
    forward = rng.standard_normal((k, k)) if k > 1 else -np.ones((1, 1))
    if turn.oblique:
        forward /= np.sqrt((forward @ turn.phi(values) * forward).sum(1, keepdims=True))
    elif k > 1:
        forward = np.linalg.qr(forward).Q
    for block in turn.blocks:
        values = np.asarray(block.turned(values, forward, np.linalg.inv(forward)))
    turned = values[:, :n_rows].ravel()
    broken = ~np.isclose(turned, affine.offset + affine.basis @ turned[affine.owners])
    limited = affine.basis[:, np.isfinite(affine.lower) | np.isfinite(affine.upper)].any(axis=1)
    broken |= (limited | affine.entangled) & ~np.isclose(turned, flat)
    if broken.any():
        group, i = divmod(int(broken.argmax()), n_rows)
        row = table[group][i]
        remedy = "Constrain all the factors of a block alike, or none"
        if row.op == "=~":
            remedy = "To bring some loadings near zero, use a target rotation"
        elif row.op == "~~" and row.lhs == row.rhs:
            remedy = f"Free it with {row.lhs} ~~ NA*{row.lhs}, or make the covariances equal too"
        where = f" in group {group + 1}" * (len(table) > 1)
        raise _refusal(
            row, f"a rotation changes {row.name}{where}, so that cannot be constrained. {remedy}"
        )
