"""An SEM's syntax and options, and the data that it names, as the commands read them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from jaxfa.base.errors import InputError
from jaxfa.cli import common
from jaxfa.cli.rotation import Target, rotation_of

if TYPE_CHECKING:
    from jaxfa.core.rotation.options import Rotation
    from jaxfa.data.files.read import Items
    from jaxfa.data.files.sheet import ReadOptions
    from jaxfa.data.moments import Moments
    from jaxfa.data.syntax.statements import Syntax
    from jaxfa.data.syntax.table import Roles
    from jaxfa.models.sem.model import SEM

_Text = str | None
_Flag = bool | None
_AS_GIVEN = (
    "estimator missing std_lv meanstructure group parameterization orthogonal growth fixed_x "
    "likelihood weights"
).split()


def names_or_all(lists: common.Names) -> Sequence[str] | bool:
    return True if lists == ["all"] else common.split_names(lists) or ()


def read_syntax(path: Path) -> str:
    from jaxfa.data.syntax.parser import MAX_CHARACTERS

    try:
        with path.expanduser().open(encoding="utf-8-sig") as file:
            return file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(
            f"The model {path} is not text in UTF-8. Save it in that encoding."
        ) from None


@dataclass(frozen=True)
class ModelOptions:
    """A group of options: see `with_groups`."""

    model: Annotated[Path, Option(help="A text file in lavaan's syntax.")]
    estimator: Annotated[
        _Text,
        Option(help="ml (the default), mlm, mlmv, mlr, gls, uls, ulsmv, wls, dwls or wlsmv."),
    ] = None
    missing: Annotated[_Text, Option(help="listwise (the default), fiml, or pairwise.")] = None
    std_lv: Annotated[
        _Flag, Option("--std-lv", help="Fix factor variances, and not first loadings.")
    ] = None
    meanstructure: Annotated[_Flag, Option("--meanstructure", help="Model the means.")] = None
    growth: Annotated[
        _Flag, Option("--growth", help="Give the factors means, and the items no intercepts.")
    ] = None
    orthogonal: Annotated[_Flag, Option("--orthogonal", help="Factors do not covary.")] = None
    fixed_x: Annotated[
        _Flag, Option("--fixed-x/--no-fixed-x", help="Take covariates' moments as they are.")
    ] = None
    likelihood: Annotated[_Text, Option(help="normal (the default), or wishart for N - 1.")] = None
    group: common.Group = None
    group_equal: common.GroupEqual = None
    group_partial: common.GroupPartial = None
    ordered: Annotated[common.Names, Option(help="The ordinal items: a,b,c or all.")] = None
    parameterization: Annotated[_Text, Option(help="Of ordinal items: delta or theta.")] = None
    rotation: Annotated[_Text, Option(help="Of efa() blocks: geomin, oblimin, varimax, ...")] = None
    target: Target = None
    weights: common.Weights = None

    @cached_property
    def syntax(self) -> str:
        return read_syntax(self.model)

    @property
    def _parsed(self) -> "Syntax":
        from jaxfa.data.syntax.parser import parse

        return parse(self.syntax)

    @cached_property
    def roles(self) -> "Roles":
        from jaxfa.data.syntax.table import Roles

        return Roles.of(self._parsed.terms)

    @property
    def given(self) -> dict[str, Any]:
        """The keywords of `SEM` that the user gave, but for `ordered` and `rotation`."""
        lists = {x: common.split_names(getattr(self, x)) for x in ("group_equal", "group_partial")}
        return common.given(**{name: getattr(self, name) for name in _AS_GIVEN}, **lists)

    @property
    def keywords(self) -> dict[str, Any]:
        is_rotated = self.rotation is not None or self.target is not None
        rotation = {"rotation": self._rotations()} if is_rotated else {}
        return self.given | rotation | {"ordered": names_or_all(self.ordered)}

    def _rotations(self) -> "dict[str, Rotation | None]":
        """Each `--target` belongs to the next exploratory factor."""
        from jaxfa.data.syntax.blocks import factors_by_block

        terms, blocks = self._parsed.terms, self._parsed.blocks
        common.require_only_with("efa() blocks", bool(blocks), rotation=self.rotation or "target")
        if self.target is not None and len(self.target) != len(blocks):
            raise InputError(f"Give --target once for each of the {len(blocks)} factors of efa().")
        targets, found = dict(zip(blocks, self.target or (), strict=False)), {}
        for block, factors in factors_by_block(blocks).items():
            items = dict.fromkeys(t.rhs for t in terms if t.op == "=~" and t.lhs == factors[0])
            own = [targets[factor] for factor in factors] if targets else None
            found[block] = rotation_of(self.rotation or "target", own, list(items))
        return found

    def sem(self, **usual: object) -> "SEM":
        from jaxfa.models.sem.model import SEM

        return SEM(self.syntax, **common.given(**usual) | self.keywords)

    def _spelt_as_in_model(self, present: Sequence[str]) -> tuple[str, ...]:
        """The file's names, in the model's letter case. The model's own must be among them."""
        from jaxfa.data.syntax.parser import require_variables

        observed = self.roles.observed
        own = {*observed, *(part for name in observed for part in name.split(":"))}
        spelling = {name.casefold(): name for name in own if name not in present}
        names = tuple(x if x in own else spelling.get(x.casefold(), x) for x in present)
        require_variables(self._parsed.terms, names, self.roles.latent)
        return names

    def read_matrix(self, file: Path, n_obs: int | None, options: "ReadOptions") -> "Moments":
        from jaxfa.data.files.matrix import read_matrix

        common.require_only_with("rows of data", False, missing=self.missing, weights=self.weights)
        whole = read_matrix(file, n_obs, **options)
        return dataclasses.replace(whole, names=self._spelt_as_in_model(whole.names))

    def read_rows(
        self,
        file: Path,
        options: "ReadOptions",
        moderators: Sequence[str] = (),
        cluster: str | None = None,
        labels: Sequence[str] = (),
    ) -> "Items":
        from jaxfa.data.files.read import column_names, read_variables
        from jaxfa.data.syntax.products import columns_behind

        present = self._spelt_as_in_model(column_names(file, options))
        items = [*columns_behind(self.roles.observed, present), *filter(None, [self.weights])]
        groups = list(filter(None, [self.group, cluster]))
        return read_variables(file, items, moderators, groups, labels, options)
