"""Standard errors and tests for the fits of one chunk, by the estimator's own rules."""

import itertools
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxfa.arrays import Array, Arrays, diagonal, spread_rows
from jaxfa.data import patterns
from jaxfa.data.rows import Rows
from jaxfa.engine.status import Status, is_refused
from jaxfa.engine.worker import Worker
from jaxfa.sem import algebra, robust
from jaxfa.sem.algebra import Implied, host_inverse
from jaxfa.sem.discrepancy import Discrepancy, generalised, ordinal_slopes
from jaxfa.sem.identification import SINGULAR
from jaxfa.sem.sample import Sample
from jaxfa.sem.solver import Hessian, without_group_axis
from jaxfa.sem.structure import Structure, plain_structure
from jaxfa.sem.table import Row

if TYPE_CHECKING:
    from jaxfa.sem.model import SEM

_STEP = 1e-30


class Test(NamedTuple):
    chisq: Any
    scaling: Any = np.nan
    shift: Any = 0.0


def scaled_inverse(information: Array) -> Array:
    """Scaling first keeps the inverse accurate whatever the parameters' units."""
    scale = 1 / np.sqrt(np.abs(diagonal(information)))
    units = scale[..., None] * scale[..., None, :]
    return host_inverse(information * units) * units


class Inference:
    def __init__(self, model: "SEM", structure: Structure) -> None:
        self.structure, self.kind, self.estimator = structure, model.kind, model.estimator_name

    def _reference_model(self, saturated: bool) -> Structure:
        """Unrelated variables, or freely related ones. Covariates keep their own moments."""
        structure, covariates = self.structure, self.structure.roles.covariates
        given = () if saturated else structure.conditioned
        pairs = itertools.combinations_with_replacement(structure.names, 2)
        rows = [
            Row(a, "~~", b, given=a in given)
            for a, b in pairs
            if saturated or a == b or {a, b} <= set(covariates)
        ]
        rows += [
            Row(name, "~1", "", given=name in given)
            for name in structure.names
            if structure.has_means
        ]
        return plain_structure(structure.roles, rows, 1 if saturated else structure.n_groups)

    @cached_property
    def baseline(self) -> Structure:
        return self._reference_model(saturated=False)

    @cached_property
    def saturated(self) -> Structure:
        return self._reference_model(saturated=True)

    def __call__(
        self,
        worker: Worker,
        sample: Sample,
        rows: list[Rows],
        found: Arrays,
        keep_vcov: bool = False,
    ) -> Arrays:
        good = ~is_refused(found["status"]) & np.isfinite(found["discrepancy"])
        structure, count = self.structure, len(good)
        if not good.any():
            shapes = {
                "se": structure.offset.shape,
                "defined_se": (len(structure.syntax.definitions),),
                "tests": (2, 3),
                "srmr": (),
                "logl": (),
            }
            shapes |= {"vcov": (structure.n_free,) * 2} if keep_vcov else {}
            return {name: np.full((count, *shape), np.nan) for name, shape in shapes.items()} | {
                "status": found["status"]
            }
        tables = list(itertools.compress(zip(*(group.each() for group in rows), strict=True), good))
        sample = sample.take(good)
        values = found["values"][good]
        with np.errstate(all="ignore"):
            job = _Job(self, worker, sample, tables, values, found["discrepancy"][good])
            vcov, test, baseline = getattr(job, self.estimator)()
            status = found["status"].copy()
            singular = np.isnan(vcov).any(axis=(1, 2))
            status[good] = np.where(
                singular & (status[good] == Status.CONVERGED), Status.NOT_IDENTIFIED, status[good]
            )
            invalid = ~found["testable"][good]
            vcov[invalid | (found["status"][good] != Status.CONVERGED)] = np.nan
            tests = np.stack(
                [np.stack(np.broadcast_arrays(*one), axis=-1) for one in (test, baseline)], axis=1
            )
            result = self._errors(values, vcov) | {
                "tests": tests,
                "srmr": job.srmr(),
                "logl": job.logl(),
            }
        result["tests"][invalid] = result["logl"][invalid] = np.nan
        return spread_rows(result | ({"vcov": vcov} if keep_vcov else {}), good) | {
            "status": status
        }

    def _errors(self, values: Array, vcov: Array) -> Arrays:
        structure = self.structure
        se = np.zeros(values.shape)
        if structure.plan.basis is None:
            variances = diagonal(vcov)[:, None]
        else:
            variances = (structure.basis @ vcov[:, None] * structure.basis).sum(axis=-1)
        se[..., structure.moving] = np.sqrt(variances)
        # The delta method, with exact derivatives from a tiny imaginary step of each label.
        labelled = list(structure.labelled.values()) if structure.syntax.definitions else []
        slopes = np.zeros((len(values), len(structure.syntax.definitions), len(labelled)))
        for j, position in enumerate(labelled):
            stepped = values.astype(complex)
            stepped.reshape(len(values), -1)[:, position] += 1j * _STEP
            slopes[..., j] = structure.defined(stepped).imag / _STEP
        slopes = slopes @ structure.affine.basis[labelled]
        defined = np.sqrt((slopes @ vcov * slopes).sum(axis=-1)) + 0 * structure.defined(values)
        return {"se": np.where(structure.is_free, se, 0), "defined_se": defined}


class _Job:
    """Each estimator's method returns the estimates' covariances, its test and the baseline's."""

    def __init__(
        self,
        inference: Inference,
        worker: Worker,
        sample: Sample,
        tables: Any,
        values: Array,
        discrepancy: Array,
    ) -> None:
        self.inference = inference
        self.worker = worker
        self.sample = sample
        self.tables = tables
        self.values = values
        self.structure, self.kind = inference.structure, inference.kind
        self.implied = self.structure.implied(values)
        self.shares = sample.shares(self.kind)
        self.total = sample.counted(self.kind).sum(axis=1)
        self.chisq = self.total * discrepancy
        self.is_covariate = np.isin(self.structure.names, self.structure.roles.covariates)

    def _vcov(self, bread: Array, meat: Array | None = None) -> Array:
        """A parameter at a bound is held there, and has no error."""
        free = self.structure.free_of(self.values)
        affine = self.structure.affine
        held = (free <= affine.lower) | (free >= affine.upper)
        if held.any():
            crossed = held[:, None] | held[..., None]
            bread = np.where(crossed, np.eye(held.shape[1]), bread)
        inverse = scaled_inverse(bread)
        inflation = diagonal(bread) * diagonal(inverse)
        inverse[~((inflation > 0.5) & (inflation < 1 / SINGULAR)).all(axis=1)] = np.nan
        inverse = np.where(crossed, 0, inverse) if held.any() else inverse
        return (inverse if meat is None else inverse @ meat @ inverse) / self.total[:, None, None]

    def _expected(self, structure: Structure, implied: Implied, weight: Array) -> Array:
        return structure.summed(
            algebra.information(implied, weight, structure.plan.cells), self.shares
        )

    def _observed(self, structure: Structure, values: Array, sample: Sample) -> Array:
        target = without_group_axis(sample.target(structure, self.kind))
        cells = sample.cov[0].size if sample.patterns is None else sample.patterns.cells
        columns = int(np.clip(2**19 // cells, 1, min(structure.n_free, 32)))
        worker = self.worker.for_steps(cells * columns, batch_last=False)
        kernel = Hessian(Discrepancy(self.kind, structure.depth), columns)
        return worker.map_host(kernel, (target, structure.free_of(values)), structure.plan)

    def _independent(self) -> tuple[Array, Array]:
        """The baseline's ML covariances and means."""
        sample, x = self.sample, self.is_covariate
        variances, mean = diagonal(sample.cov), sample.mean
        if sample.patterns is not None:
            shift, spread = patterns.univariate(sample.patterns)
            variances = spread * sample.patterns.scale**2
            mean = sample.patterns.centre + shift * sample.patterns.scale
        return np.where(np.outer(x, x), sample.cov, variances[..., None] * np.eye(len(x))), mean

    def _baseline_ratio(self) -> Array:
        sample, x = self.sample, self.is_covariate
        cov = self._independent()[0]
        least = np.linalg.slogdet(cov[..., x, :][..., x])[1] + x.sum()
        if sample.patterns is None:
            least = least + (np.log(diagonal(cov)[..., ~x]) + 1).sum(axis=-1)
        else:
            spread = patterns.univariate(sample.patterns)[1]
            present = sample.patterns.present
            least = least + (present * (np.log(spread) + 1))[..., ~x].sum(axis=-1)
            least -= 2 * np.log(sample.patterns.scale[..., x]).sum(axis=-1)
        return ((least - sample.saturated) * sample.sizes).sum(axis=1)

    def ml(self) -> tuple[Array, Test, Test]:
        if self.kind == "fiml":
            bread = self._observed(self.structure, self.values, self.sample)
        else:
            bread = self._expected(self.structure, self.implied, host_inverse(self.implied.cov))
        return self._vcov(bread), Test(self.chisq), Test(self._baseline_ratio())

    def mlm(self) -> tuple[Array, Test, Test]:
        """Satorra and Bentler's."""
        baseline, results = self.inference.baseline, []
        cov, mean = self._independent()
        values = self._baseline_values(cov, mean)
        for structure, implied in (
            (self.structure, self.implied),
            (baseline, baseline.implied(values)),
        ):
            weight = host_inverse(implied.cov)
            bread = self._expected(structure, implied, weight)
            meat, whole = robust.moment_spread(
                structure, implied, weight, self.sample, self.tables, self.is_covariate
            )
            meat = structure.summed(meat, self.shares)
            explained = (scaled_inverse(bread) * meat).sum(axis=(1, 2))
            results.append((bread, meat, (whole.sum(axis=1) - explained) / _or_nan(structure.df)))
        return (
            self._vcov(*results[0][:2]),
            Test(self.chisq, results[0][2]),
            Test(self._baseline_ratio(), results[1][2]),
        )

    def _baseline_values(self, cov: Array, mean: Any) -> Array:
        baseline = self.inference.baseline
        number = {name: i for i, name in enumerate(self.structure.names)}
        columns = [
            cov[..., number[row.lhs], number[row.rhs]] if row.rhs else mean[..., number[row.lhs]]
            for row in baseline.rows
        ]
        return np.stack(columns, axis=-1)

    def mlr(self) -> tuple[Array, Test, Test]:
        """Huber-White errors, and Yuan and Bentler's test as Mplus has it."""
        structure, sample, x = self.structure, self.sample, self.is_covariate
        bread = self._observed(structure, self.values, sample)
        meat = structure.summed(
            robust.score_products(structure, self.implied, self.tables), self.shares
        )
        explained = (scaled_inverse(bread) * meat).sum(axis=(1, 2))
        whole = self._saturated_trace() - robust.saturated_trace(
            sample, self.tables, x, structure.has_means
        )
        alone = robust.independent_trace(*self._independent(), self.tables, ~x, structure.has_means)
        return (
            self._vcov(bread, meat),
            Test(self.chisq, (whole - explained) / _or_nan(structure.df)),
            Test(self._baseline_ratio(), (whole - alone) / _or_nan(self.inference.baseline.df)),
        )

    def _saturated_trace(self) -> Array:
        sample = self.sample
        everything = np.ones(len(self.is_covariate), bool)
        if sample.patterns is None:
            return robust.saturated_trace(sample, self.tables, everything, self.structure.has_means)
        saturated = self.inference.saturated
        total = np.zeros(len(sample.cov))
        first, second = np.triu_indices(len(everything))
        for g in range(self.structure.n_groups):
            group = sample._replace(status=sample.sizes).take((slice(None), slice(g, g + 1)))
            values = np.concatenate([group.cov[..., first, second], group.mean], axis=-1)
            meat = robust.score_products(
                saturated, saturated.implied(values), [one[g : g + 1] for one in self.tables]
            )
            total += (scaled_inverse(self._observed(saturated, values, group)) * meat[:, 0]).sum(
                axis=(1, 2)
            )
        return total

    def _residual_test(self, structure: Structure, implied: Implied) -> Array:
        """Browne's: the least GLS discrepancy along the model's tangent, times N - 1."""
        target = self.sample.target(structure, "gls")
        weight = target.weight
        by_mean = (
            None if implied.mean is None else algebra.times(weight, target.mean - implied.mean)
        )
        by_cell = algebra.slopes(
            implied, structure.plan.cells, weight @ (target.cov - implied.cov) @ weight, by_mean
        )
        slopes = (structure.to_free(by_cell) * self.shares[..., None]).sum(axis=1)
        gain = (
            slopes
            * algebra.times(scaled_inverse(self._expected(structure, implied, weight)), slopes)
        ).sum(axis=1)
        return self.total * np.maximum(
            (generalised(implied, target) * self.shares).sum(axis=1) - gain, 0
        )

    def _baseline_residual_test(self) -> Test:
        baseline = self.inference.baseline
        return Test(
            self._residual_test(
                baseline, baseline.implied(self._baseline_values(*self._independent()))
            )
        )

    def gls(self) -> tuple[Array, Test, Test]:
        bread = self._expected(self.structure, self.implied, host_inverse(self.sample.cov))
        return self._vcov(bread), Test(self.chisq), self._baseline_residual_test()

    def uls(self) -> tuple[Array, Test, Test]:
        structure, implied, cov = self.structure, self.implied, self.sample.cov
        eye = np.broadcast_to(np.eye(cov.shape[-1]), cov.shape)
        bread = Discrepancy("uls", structure.depth).information(None, implied, eye, structure.plan)  # type: ignore[arg-type]
        meat = robust.normal_spread(implied, structure.plan.cells, cov)
        vcov = self._vcov(structure.summed(bread, self.shares), structure.summed(meat, self.shares))
        return vcov, Test(self._residual_test(structure, implied)), self._baseline_residual_test()

    def wlsmv(self) -> tuple[Array, Test, Test]:
        """The scaled and shifted test of Asparouhov and Muthen."""
        structure, details = self.structure, self.sample.ordinal
        matrices = algebra.matrices_from(self.values, structure.places)
        slopes = structure.to_free(ordinal_slopes(matrices, self.implied, structure.plan))
        bread, meat, traces, alone = robust.ordinal_spread(
            structure, slopes, self.sample, self.tables, self.shares
        )
        pairs = slice(len(structure.thresholds), None)
        apart = (details.statistics**2 / details.variances)[..., pairs]
        baseline = (apart.sum(axis=-1) * self.sample.counted("dwls")).sum(axis=1)
        return (
            self._vcov(bread, meat),
            shifted(self.chisq, structure.df, *traces),
            shifted(baseline, apart[0].size, *alone),
        )

    def srmr(self) -> Array:
        sample = self.sample
        implied = self.implied
        p = len(self.is_covariate)
        scale = 1 / np.sqrt(diagonal(sample.cov))
        cov = implied.cov
        if sample.ordinal is not None:
            own = 1 / np.sqrt(diagonal(cov))
            cov = cov * own[..., None] * own[..., None, :]
        gaps = (sample.cov - cov) * scale[..., None] * scale[..., None, :]
        squares = (gaps**2 * np.tri(p)).sum(axis=(-2, -1))
        count = p * (p + 1) / 2
        if implied.mean is not None and sample.ordinal is None:
            squares = squares + (((sample.mean - implied.mean) * scale) ** 2).sum(axis=-1)
            count = count + p
        return (np.sqrt(squares / count) * sample.sizes).sum(axis=1) / sample.sizes.sum(axis=1)

    def logl(self) -> Array:
        """Given the covariates."""
        sample, x = self.sample, self.is_covariate
        if self.kind not in ("ml", "fiml"):
            return self.chisq * np.nan
        constant = (
            len(x) * np.log(2 * np.pi)
            if sample.patterns is None
            else patterns.deviance_constant(sample.patterns)
        )
        of_covariates = np.linalg.slogdet(sample.cov[..., x, :][..., x])[1]
        of_covariates += x.sum() * (np.log(2 * np.pi) + 1)
        return (
            -(
                ((sample.saturated + constant - of_covariates) * sample.sizes).sum(axis=1)
                + self.chisq
            )
            / 2
        )


def _or_nan(df: int) -> float:
    return df if df > 0 else np.nan


def shifted(chisq: Any, df: int, trace: Any, trace_of_square: Any) -> Test:
    scaling = np.sqrt(trace_of_square / _or_nan(df))
    return Test(chisq, scaling, df - trace / scaling)
