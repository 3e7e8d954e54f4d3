"""An SEM's option `rotation`: checks it against the `efa()` blocks, and readies it for each."""

import dataclasses
from collections.abc import Mapping
from typing import Final

import numpy as np

from jaxfa.base.errors import InputError, quoted
from jaxfa.core.rotation.options import Rotation, RotationLike, as_rotation
from jaxfa.core.rotation.rotator import rotator_for
from jaxfa.core.sem.rotation import BlockRotator
from jaxfa.core.sem.turns import Turn
from jaxfa.data.syntax.blocks import items_of
from jaxfa.data.syntax.structure import Structure

LAVAANS: Final = Rotation("geomin", delta=0.001)

RotationOption = RotationLike | None | Mapping[str, RotationLike | None]
BlockRotations = tuple[tuple[str, Rotation | None], ...]


def by_block(option: RotationOption, blocks: Mapping[str, str]) -> BlockRotations:
    """Each block's rotation. `blocks` maps an exploratory factor to its block's name."""
    names = list(dict.fromkeys(blocks.values()))
    if not names and option not in (LAVAANS, {}):
        raise InputError(
            'rotation applies to the factors of a block such as efa("a")*f1 + efa("a")*f2 =~ ..., '
            "and this model has none."
        )
    given = option if isinstance(option, Mapping) else dict.fromkeys(names, option)
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"rotation names {quoted(unknown)}, but the blocks are {quoted(names)}.")
    chosen = (given.get(name, LAVAANS) for name in names)
    return tuple(
        (name, None if one is None else as_rotation(one))
        for name, one in zip(names, chosen, strict=True)
    )


def orthogonal_blocks(rotations: BlockRotations) -> list[str]:
    return [name for name, one in rotations if one is None or not one.oblique]


def _echelon(p: int, k: int) -> Rotation:
    """lavaan's unrotated solution, in which item i loads only on the first i factors."""
    zeros = np.where(np.tri(p, k, dtype=bool), np.nan, 0)
    return Rotation("target", oblique=False, target=zeros)


def rotators_for(structure: Structure, rotations: BlockRotations) -> tuple[BlockRotator, ...]:
    found, first = [], dict[str, Turn]()
    for turn in structure.turns:
        factor = structure.rows[turn.loadings[0, 0] % turn.is_free.shape[1]].lhs
        name, items = structure.syntax.blocks[factor], items_of(factor, structure.rows)
        (p, k), rotation = turn.loadings.shape, dict(rotations)[name]
        if rotation is None:
            rotation = _echelon(p, k) if k > 1 else dataclasses.replace(LAVAANS, oblique=False)
        if k > 1 and rotation.oblique != turn.oblique:
            raise InputError(
                f"The model fixes the covariances of the block {name!r}, but {rotation.name} "
                "rotation is oblique. Leave them out, and choose an orthogonal rotation."
            )
        rotation.require_order(items)
        found.append(BlockRotator(turn, rotator_for(rotation, p, k), items, first.get(name)))
        first.setdefault(name, turn)
    return tuple(found)
