"""What a paper reports of an SEM: reliability, standardised errors and invariance."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal, norm

import jaxfa
from jaxfa import SEM, CompositeReliability, invariance
from jaxfa.datasets import HOLZINGER_SWINEFORD
from tests.helpers import DATA, close, published, refuses, run

REFERENCE = published("scales")
MODELS = {case["id"]: case for case in REFERENCE["models"]}
THREE = MODELS["groups"]["syntax"]


def data_of(case):
    if case["data"] == "hs":
        return pd.read_csv(HOLZINGER_SWINEFORD)
    rows = pd.read_csv(DATA / "bfi.csv")[:900]
    if cuts := {"binary": [4], "three": [3, 5]}.get(case["data"]):
        items = rows.columns[:25]
        rows[items] = sum(1.0 * (rows[items] >= cut) for cut in cuts).where(rows[items].notna())
    return rows


def fitted(case):
    return SEM(case["syntax"], **dict(case["options"])).fit(data_of(case))


@pytest.mark.parametrize("case", MODELS.values(), ids=MODELS)
def test_reliability_is_semtools_and_errors_are_lavaans(case):
    fit = fitted(case)
    table = fit.reliability(total=True)
    for kind in {"omega", "omega_latent", "ave", "alpha"} & case.keys():
        for factor, wanted in case[kind].items():
            own = table[kind][table.index.get_level_values("factor") == factor]
            close(own, np.ravel(wanted), 1e-4)
    for kind in {"htmt", "htmt2"} & case.keys():
        wanted = np.where(np.eye(len(case[kind])), np.nan, case[kind])
        close(fit.htmt(geometric=kind == "htmt2"), wanted, 1e-5)
        close(table[kind][:-1], np.nanmax(wanted, axis=1), 1e-5)
    rows = fit.parameters()
    errors = [case["std_se"][f"{r.lhs}{r.op}{r.rhs}|{r.group}"] for r in rows.itertuples()]
    close(rows.std_se, errors, 1e-4)


@pytest.mark.parametrize("name", ["bifactor", "second-order"])
def test_general_and_group_factors_share_out_the_common_variance(name):
    fit = fitted(MODELS[name])
    rows, table = fit.parameters().query("op == '=~'"), fit.reliability()
    loadings = rows.pivot(index="rhs", columns="lhs", values="std_all").fillna(0)
    if name == "second-order":  # Schmid and Leiman
        above = loadings.g[["speed", "textual", "visual"]]
        below = loadings.drop(index=above.index, columns="g")
        loadings = (below * np.sqrt(1 - above**2)).assign(g=below @ above)
    sd = np.sqrt(fit.implied.diagonal())
    for factor, own in loadings.items():
        items = own.to_numpy() != 0
        parts = (sd[items] @ loadings[items]) ** 2 / fit.implied[np.ix_(items, items)].sum()
        wanted = parts[factor], parts.sum(), own @ own / (loadings[items] ** 2).sum(axis=None)
        close(table.loc[factor, ["omega_hierarchical", "omega_total", "ecv"]], wanted, 1e-10)


def test_categorical_omega_uses_each_groups_own_means_and_scales():
    case, equal = MODELS["ordinal-groups"], ["thresholds", "loadings", "intercepts"]
    model = SEM("N =~ N1 + N2 + N3", ordered=True, group="gender", group_equal=equal)
    fit = model.fit(data_of(case))
    rows = fit.parameters().query("group == 2")
    loadings, scales = rows.query("op == '=~'").std_all.values, rows.query("op == '~*~'").est.values
    cuts = (rows.query("op == '|'").est.values - fit.implied_mean[1].repeat(2)) * scales.repeat(2)

    def variance(cor):
        cor = cor.repeat(2, 0).repeat(2, 1).clip(max=1 - 1e-9)
        both = [
            multivariate_normal.cdf(cuts[[i, j]], cov=[[1, r], [r, 1]], allow_singular=True)
            for (i, j), r in np.ndenumerate(cor)
        ]
        return sum(both) - norm.cdf(cuts).sum() ** 2

    wanted = variance(np.outer(loadings, loadings)) / variance(fit.implied[1])
    close(fit.reliability().omega.iloc[1], wanted, 1e-4)  # SciPy integrates by Monte Carlo


def test_resamples_and_batches_agree_with_single_fits(hs):
    model = SEM(THREE)
    boot = jaxfa.bootstrap(CompositeReliability(model), hs, 20, seed=1)
    singles = [model.fit(hs.iloc[boot.rows(i)]) for i in range(2)]
    close(boot.fit.reliability(), model.fit(hs).reliability(), 1e-7)
    close(boot.replicates.reliability().loc[1], singles[1].reliability(), 1e-5)
    assert {"omega[total]", "ave[speed]", "htmt2[visual,speed]"} < {*boot.to_frame().parameter}
    with pytest.warns(jaxfa.FitWarning):
        fits = model.fit([hs.assign(x1=0.0), hs.iloc[boot.rows(1)]])
    close(fits.reliability().loc[1], singles[1].reliability(), 1e-5)
    close(fits.parameters().query("dataset == 1").std_se, singles[1].parameters().std_se, 1e-5)
    assert fits.reliability().loc[0].isna().all(axis=None)


@pytest.mark.parametrize("case", REFERENCE["ladders"], ids=lambda case: case["id"])
def test_the_ladder_is_lavaans(case):
    options = dict(case["options"])
    table = invariance(case["syntax"], data_of(case), case["group"], **options).to_frame()
    assert list(table.index) == case["steps"] and list(table.df) == case["df"]
    np.testing.assert_allclose(table.chi_square, case["chi_square"], rtol=1e-4)
    np.testing.assert_allclose(table.chi_square_diff[1:], case["chi_square_diff"], rtol=1e-3)
    close(table.p_value_diff[1:], case["p_value_diff"], 1e-3)
    close(table.delta_cfi[1:], np.diff(table.cfi), 1e-12)


def test_a_second_order_ladder_is_identified(school):
    ladder = invariance(MODELS["second-order"]["syntax"], school, "sex")
    assert ladder.to_frame().df_diff[1:].tolist() == [8, 6, 9]
    assert all(fit.converged for fit in ladder.fits.values())


def test_the_command_and_its_mistakes(school, tmp_path):
    (model := tmp_path / "m.lav").write_text(THREE)
    given = "invariance", HOLZINGER_SWINEFORD, "--model", model, "--group", "school"
    printed = json.loads(run(*given, "--json", "--out", tmp_path / "t.csv").stdout)
    close(printed["chi_square"], REFERENCE["ladders"][0]["chi_square"], 1e-3)
    assert pd.read_csv(tmp_path / "t.csv").model.tolist() == printed["models"]
    assert "Left free in each group: x3 ~1" in run(*given, "--group-partial", "x3~1").stdout
    with refuses("sets group_equal itself"):
        invariance(THREE, school, "school", group_equal="loadings")
    with refuses("which no step makes equal"):
        invariance(THREE, school, "school", group_partial="visual ~~ speed")
    with refuses("needs a factor"):
        SEM("x1 ~ x2").fit(school).reliability()
