import pickle

import jax.numpy as jnp
import numpy as np
import pytest

import jaxfa
from jaxfa import EFA, Moments, Rotation
from tests.helpers import close, match, refuses

TARGET = np.where(np.kron(np.eye(3), np.ones((3, 1))), np.nan, 0)


def numerical_slopes(model, cov, reference):
    """How each estimate moves with each covariance, from refits: `(p, p, estimates)`."""
    cells, step = np.transpose(np.tril_indices(9)), 0.002
    bumps = np.zeros((len(cells), 9, 9))
    for bump, (i, j) in zip(bumps, cells, strict=True):
        bump[i, j] = bump[j, i] = step
    values = []
    for fit in model.fit(Moments(np.r_[cov + bumps, cov - bumps], 301)):
        turn = match(fit.loadings, reference.loadings)
        values.append(
            np.r_[
                (fit.loadings @ turn).ravel(),
                (turn.T @ fit.factor_correlation @ turn).ravel(),
                fit.uniquenesses,
            ]
        )
    by_cell = np.subtract(*np.split(np.array(values), 2)) / (2 * step)
    return np.einsum("cij,cq->ijq", bumps / bumps.sum(axis=(1, 2), keepdims=True), by_cell)


def flat(errors):
    return np.r_[errors.loadings.ravel(), errors.factor_correlation.ravel(), errors.uniquenesses]


@pytest.mark.parametrize(
    "model",
    [
        EFA(3, rotation="promax"),
        EFA(3, method="minres", rotation=Rotation("oblimin", normalize=True)),
        EFA(3, method="minres", rotation=None),
        EFA(3, rotation=Rotation("target", target=TARGET)),
        EFA(3, rotation=Rotation(lambda loadings: -jnp.sum(jnp.abs(loadings) ** 3), oblique=False)),
    ],
    ids=["promax", "minres-kaiser", "unrotated", "target", "own"],
)
def test_information_errors_equal_the_numerical_delta_method(model, hs):
    fit = model.fit(hs)
    slopes = numerical_slopes(model, fit.implied, fit)
    expected = np.sqrt(
        2
        * np.einsum("ijq,jk,klq,li->q", slopes, fit.implied, slopes, fit.implied, optimize=True)
        / 300
    )
    close(flat(fit.standard_errors()), expected, 5e-5)  # the error of the finite differences


@pytest.mark.parametrize("method", ["ml", "minres"])
def test_sandwich_errors_equal_the_infinitesimal_jackknife(method, hs_missing):
    model, rows = EFA(3, method=method), hs_missing.dropna()
    fit = model.fit(hs_missing)
    z = ((rows - rows.mean()) / rows.std(ddof=0)).to_numpy()
    influence = np.einsum(
        "ni,ijq,nj->nq", z, numerical_slopes(model, rows.corr().to_numpy(), fit), z
    )
    errors = fit.standard_errors(
        "sandwich", hs_missing.iloc[:, ::-1].assign(note="matched by name")
    )
    np.testing.assert_allclose(
        flat(errors), influence.std(axis=0) / np.sqrt(len(z) - 1), rtol=2e-3, atol=1e-9
    )


def test_a_batch_gives_the_errors_of_its_members(hs):
    stack = np.stack([hs[:200], hs[:200] * 0, hs[101:]])
    with pytest.warns(jaxfa.FitWarning):
        fits = EFA(3).fit(stack)
    for kind, data, own in (("information", None, None), ("sandwich", stack, stack[2])):
        errors = fits.standard_errors(kind, data)
        close(errors.loadings[2], fits[2].standard_errors(kind, own).loadings, 1e-10)
        assert np.isnan(errors.loadings[1]).all()
        assert np.isnan(errors.factor_correlation[1]).all()
    assert len(errors.to_frame()) == 3 * 39
    assert "failed" in str(errors)


def test_at_a_heywood_bound_the_uniqueness_is_taken_as_fixed():
    fit = EFA(1).fit(Moments([[1, 0.8, 0.7], [0.8, 1, 0.45], [0.7, 0.45, 1]], 201))
    errors = fit.standard_errors()
    assert np.isnan(errors.uniquenesses).tolist() == [True, False, False]
    # The factor is then the first item, so the other loadings are correlations with it.
    close(errors.loadings[1:, 0], (1 - np.array([0.8, 0.7]) ** 2) / np.sqrt(200), 5e-4)
    assert "at its bound" in str(errors)


def test_an_unidentified_solution_has_no_errors():
    doublet = np.kron(np.eye(3), [[0.7], [0.6], [0.5]])
    doublet[8] = 0
    assert np.isnan(
        EFA(3).fit(Moments(jaxfa.Population(doublet).cov, 300)).standard_errors().loadings
    ).all()


def test_table_and_pickle(hs):
    fit = EFA(3).fit(hs)
    errors = pickle.loads(pickle.dumps(fit.standard_errors()))
    row = errors.to_frame(level=0.9).set_index("parameter").loc["loadings[x2,F2]"]
    close(
        row,
        fit.loadings[1, 1] * np.array([1, 0, 1, 1])
        + errors.loadings[1, 1] * np.array([0, 1, -1.644854, 1.644854]),
        1e-6,
    )
    assert errors.to_dict()["loadings"] == errors.loadings.tolist()


def test_what_is_lacking_is_named(hs, hs_missing):
    fit = EFA(3).fit(hs)
    with refuses("need the raw data"):
        fit.standard_errors("sandwich")
    with refuses("not the data that were fitted"):
        fit.standard_errors("sandwich", hs[:250])
    with refuses("do not use the data"):
        fit.standard_errors(data=hs)
    with refuses("sample size"):
        EFA(3).fit(Moments(hs.corr())).standard_errors()
    with refuses("For pca, use bootstrap"):
        EFA(3, method="pca").fit(hs).standard_errors()
    with refuses("pairwise deletion"):
        EFA(3, missing="pairwise").fit(hs_missing).standard_errors()
