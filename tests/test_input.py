"""What data may look like, and what is said when they cannot be analysed."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxfa
from jaxfa import EFA, Moments, Rotation
from tests.helpers import close, refuses

MODEL = EFA(3)


def test_listwise_deletion_is_reported(hs_missing):
    fit = MODEL.fit(hs_missing)
    assert fit.n_obs == len(hs_missing.dropna())
    assert f"{fit.n_obs} rows (listwise deletion from 301 rows)" in str(fit)
    close(fit.loadings, MODEL.fit(hs_missing.dropna()).loadings, 1e-9)


def test_pairwise_deletion_withholds_the_test(hs_missing, hs):
    model = EFA(3, missing="pairwise")
    fit = model.fit(hs_missing)
    assert np.isnan([fit.chi_square, fit.p_value, fit.indices["rmsea"]]).all()
    assert "No chi-square" in str(fit)
    assert model.fit(hs).chi_square == pytest.approx(MODEL.fit(hs).chi_square)


@given(
    st.integers(0, 10**6),
    st.integers(30, 400),
    st.floats(0, 0.2),
    st.sampled_from(["listwise", "pairwise"]),
)
def test_moments_equal_those_of_pandas(seed, n, rate, missing):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(1e4, [1, 0.01, 100], (n, 3))).mask(rng.random((n, 3)) < rate)
    used = frame.dropna(how="any" if missing == "listwise" else "all")
    moments = Moments.from_data(frame, missing)
    assert moments.n_obs == len(used)
    close(moments.cor, used.corr(), 1e-8)
    close(moments.mean, used.mean(), 1e-9)
    np.testing.assert_allclose(moments.cov.diagonal(), used.var(), rtol=1e-8)


@pytest.mark.parametrize("values", [0.1, 0.0, 1e9 + 0.1, np.resize([0.1 + 0.2, 0.3], 301)])
@pytest.mark.parametrize("missing", ["listwise", "pairwise"])
def test_constant_column_is_named(hs, values, missing):
    with refuses("'x4' is constant"):
        EFA(3, missing=missing).fit(hs.assign(x4=values))


def test_dependent_columns_are_named(hs):
    with refuses("singular.*'x1', 'x9' are linearly dependent"):
        MODEL.fit(hs.assign(x9=hs.x1))
    with refuses("'x1', 'x2', 'x9' are linearly dependent"):
        MODEL.fit(hs.assign(x9=hs.x1 + hs.x2))


def test_too_few_rows(hs):
    with refuses("Too few rows: 8 observations of 9"):
        MODEL.fit(hs[:8])
    with refuses("0 of 301 are complete.*pairwise"):
        MODEL.fit(hs.assign(x1=hs.x1[:150], x2=hs.x2[150:]))
    with refuses("'x1' and 'x2' have no correlation"):
        EFA(3, missing="pairwise").fit(hs.assign(x1=hs.x1[:150], x2=hs.x2[150:]))
    with refuses("'x3' is empty"):
        MODEL.fit(hs.assign(x3=np.nan))


def test_indefinite_matrix_is_smoothed_only_on_request(hs):
    cor = hs.corr()
    cor.loc["x4", "x5"] = cor.loc["x5", "x4"] = -0.8
    with refuses("indefinite"):
        MODEL.fit(Moments(cor, 301))
    fit = MODEL.fit(Moments(cor, 301).smoothed(0.05))
    assert fit.converged
    assert np.isnan(fit.chi_square)
    assert "smoothed" in str(fit)


def test_units_and_offsets_change_nothing(hs):
    changed = hs * np.geomspace(1e-4, 100, 9) + [0, 1, 0, 0, 0, 1e4, 0, 1e6, 1e8]
    close(MODEL.fit(changed).loadings, MODEL.fit(hs).loadings, 1e-8)
    close(MODEL.fit(Moments(changed.cov(), 301)).loadings, MODEL.fit(hs).loadings, 1e-8)


def test_a_bare_matrix_is_never_taken_for_moments(hs):
    with refuses("pass Moments"):
        MODEL.fit(hs.corr().to_numpy())
    with refuses("square"):
        Moments(hs.to_numpy())


def test_asymmetry_and_nan_are_named(hs):
    cor = hs.corr()
    cor.loc["x2", "x7"] += 0.001
    with refuses("not symmetric: 'x[27]' with 'x[27]'"):
        MODEL.fit(Moments(cor, 301))
    cor.loc["x2", "x7"] = np.nan
    with refuses("nan for 'x2' and 'x7'"):
        MODEL.fit(Moments(cor, 301))


def test_no_sample_size_means_no_test(hs):
    fit = MODEL.fit(Moments(hs.corr()))
    assert np.isnan([fit.n_obs, fit.chi_square, fit.p_value, fit.indices["bic"]]).all()
    assert "sample size is not given" in str(fit)
    close(fit.loadings, MODEL.fit(hs).loadings, 1e-6)


def test_every_kind_of_table_gives_the_same_moments(hs_missing):
    frame = (
        (hs_missing * 100)
        .round()
        .assign(x9=hs_missing.x9.gt(5).where(hs_missing.x9.notna()).astype(float))
    )
    nullable = frame.astype("Int64").astype({"x9": "boolean", "x1": "Float32"})
    kinds = [
        nullable,
        nullable.convert_dtypes(dtype_backend="pyarrow"),
        nullable.astype(object),
        frame.astype({"x2": "category"}),
        pl.from_pandas(nullable),
        pa.Table.from_pandas(nullable),
        frame.to_numpy(np.float32),
        np.ma.masked_invalid(frame.to_numpy()),
        frame.to_numpy().tolist(),
    ]
    for data in kinds:
        close(Moments.from_data(data).cov, frame.dropna().cov(), 1e-9)


def test_unusable_columns_are_named(hs, school):
    with refuses("'school' is not numeric: row 0 holds 'Pasteur'"):
        MODEL.fit(school)
    with refuses("'when' holds dates"):
        MODEL.fit(hs.assign(when=pd.Timestamp("2020-01-01")))
    with refuses("Duplicate column names: 'x1'"):
        MODEL.fit(hs.rename(columns={"x2": "x1"}))
    hs.loc[7, "x5"] = -np.inf
    with refuses("'x5' holds an infinite value, in row 7"):
        MODEL.fit(hs)


def test_inputs_are_not_modified_and_later_edits_change_no_result(hs_missing):
    values = hs_missing.to_numpy().copy()
    MODEL.fit(values)
    np.testing.assert_array_equal(values, hs_missing)
    cor = hs_missing.corr().to_numpy().copy()
    fit = MODEL.fit(Moments(cor, 301))
    expected = MODEL.fit(Moments(cor, 301)).residuals
    cor[:] = 0
    close(fit.residuals, expected, 0)


def test_an_edit_of_a_stack_too_large_to_copy_is_noticed(hs):
    stack = np.tile(hs.corr(), (7000, 1, 1))
    fits = MODEL.fit(Moments(stack, 301))
    stack[5, 0, 1:] *= -1
    assert np.isfinite(fits[4].residuals).all()
    with refuses("has changed since it was fitted"):
        _ = fits.residuals


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: EFA(0), "n_factors"),
        (lambda: EFA(2.5), "n_factors"),
        (lambda: EFA(101), "limit is 100"),
        (lambda: EFA(2, method="minrez"), "Did you mean 'minres'"),
        (lambda: EFA(2, rotation="Varimax"), "Did you mean 'varimax'"),
        (lambda: EFA(2, missing="impute"), "missing"),
        (lambda: EFA(2, correlation="kendall"), "correlation"),
        (lambda: EFA(2, n_starts=0), "n_starts"),
        (lambda: EFA(2, method="pca", n_starts=10), "does not apply"),
        (lambda: EFA(2, method="triads"), "one factor only"),
        (lambda: EFA(2, min_uniqueness=-1), "min_uniqueness"),
        (lambda: Rotation("varimax", delta=0.1), "delta does not apply"),
        (lambda: Rotation("varimax", oblique=True), "always orthogonal"),
        (lambda: Rotation("promax", oblique=False), "always oblique"),
        (lambda: Rotation("cf", kappa=2), "kappa"),
        (lambda: Rotation("target"), "needs a matrix"),
        (lambda: Moments(np.eye(3), n_obs=10.5), "n_obs"),
        (lambda: Moments(np.eye(3), n_obs=[10, 20]), "n_obs has the shape"),
        (lambda: Moments(np.eye(3), names=["a", "b"]), "2 names for 3"),
        (lambda: MODEL.fit("data.csv"), "read_table"),
        (lambda: MODEL.fit(np.ones(5)), "rows and columns"),
        (lambda: MODEL.fit(np.ones((3, 2001))), "limit is 2,000"),
        (lambda: MODEL.fit(np.ones((9, 9)) * 1j), "real numbers"),
        (lambda: MODEL.fit(Moments(np.eye(9)), chunk_size=0), "chunk_size"),
        (lambda: MODEL.fit(Moments(np.eye(9)), device="abacus"), "no 'abacus' device"),
    ],
)
def test_bad_options_raise(make, message):
    with refuses(message):
        make()


def test_input_error_is_a_value_error():
    assert issubclass(jaxfa.InputError, ValueError)
