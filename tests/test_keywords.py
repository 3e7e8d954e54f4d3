"""A keyword that a call does not take is named, with the nearest one that it does."""

import inspect

import numpy as np
import pytest

import jaxfa
from tests.helpers import refuses

MODEL = jaxfa.MNLFA("f =~ x1 + x2 + x3", moderators="x4")


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda: jaxfa.EFA(1).fit(None, n_thread=1), "n_threads"),
        (lambda: jaxfa.Moments.from_data(np.eye(3), chunksize=1), "chunk_size"),
        (lambda: jaxfa.EFA(1, rotaton=None), "rotation"),
        (lambda: jaxfa.SEM("f =~ x1 + x2 + x3", stdlv=True), "std_lv"),
        (lambda: jaxfa.bootstrap(MODEL, None, n_resample=9), "n_resamples"),
        (lambda: jaxfa.monte_carlo(MODEL, None, 9, 9, sead=1), "seed"),
        (lambda: jaxfa.choose_factors(None, rule=["map"]), "rules"),
        (lambda: jaxfa.reliability(None, nfactors=1), "n_factors"),
        (lambda: jaxfa.read_table("a.csv", seperator=";"), "separator"),
        (lambda: jaxfa.Moments.from_data(None, mising="fiml"), "missing"),
        (lambda: jaxfa.rotate(None, rotaton="geomin"), "rotation"),
        (lambda: jaxfa.rotate(None, devise="cpu"), "device"),
        (lambda: jaxfa.Rotation("varimax", normalise=True), "normalize"),
        (lambda: jaxfa.MNLFA("f =~ x1 + x2 + x3", moderator="x4"), "moderators"),
        (lambda: jaxfa.dif_screen(MODEL, None, anchor="x1"), "anchors"),
        (lambda: jaxfa.dif_screen(MODEL, None, progres=False), "progress"),
    ],
)
def test_the_nearest_keyword_is_suggested(call, meant):
    with refuses(f"Unknown keyword '[a-z_]+'. Did you mean '{meant}'"):
        call()


def test_the_keywords_are_listed_when_none_is_near():
    with pytest.raises(TypeError, match="'zzz'. The keywords are 'loadings', 'rotation', 'chunk_"):
        jaxfa.rotate(None, zzz=1)
    assert "kappa" in inspect.signature(jaxfa.Rotation).parameters


def test_a_warning_names_the_callers_line():
    with pytest.warns(jaxfa.FitWarning) as caught:
        jaxfa.rotate(np.full((2, 3, 1), np.nan))
    assert [warning.filename for warning in caught] == [__file__]


def test_whole_floats_are_counts_as_r_sends_them():
    population = jaxfa.Population.simple(1.0, 3.0, 0.7)
    data = population.sample(50.0, seed=1.0)
    assert data.equals(population.sample(50, seed=1))
    model = jaxfa.EFA(1.0, n_starts=2.0, rotation=jaxfa.Rotation("geomin", n_starts=3.0))
    counts = model.n_factors, model.n_starts, model.rotation.n_starts
    counts += jaxfa.Retention(np.float64(4), n_draws=20.0).n_draws, jaxfa.Reliability(1.0).n_factors
    counts += (jaxfa.SEM("f =~ x1 + x2 + x3", n_starts=2.0).n_starts,)
    assert [type(count) for count in counts] == [int] * 6
    simulated = jaxfa.monte_carlo(jaxfa.EFA(1), population, 50.0, 4.0, seed=1.0, n_threads=1.0)
    assert str(simulated) == str(jaxfa.monte_carlo(jaxfa.EFA(1), population, 50, 4, seed=1))
    scales = jaxfa.Scales({"all": list(data)}, min_answers=2.0)
    assert scales.scoring.least_answers(scales.min_answers) == [2]


@pytest.mark.parametrize("count", [2.5, True, np.nan, np.inf, 2.0**53])
def test_other_floats_and_flags_are_no_counts(count):
    with refuses("n_resamples must be a whole number"):
        jaxfa.bootstrap(jaxfa.EFA(1), None, count)
