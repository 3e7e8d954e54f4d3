import pytest

import jaxfa
from tests.helpers import close

pytest.importorskip("sklearn")

from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxfa.sklearn import FactorAnalysis


@pytest.mark.filterwarnings("ignore::jaxfa.FitWarning")
@parametrize_with_checks([FactorAnalysis()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_gives_the_scores_of_the_fit_with_names(hs_missing):
    transformer = FactorAnalysis(3, scores="bartlett").set_output(transform="pandas")
    scores = transformer.fit_transform(hs_missing)
    close(scores, jaxfa.EFA(3).fit(hs_missing).scores(hs_missing, "bartlett"), 1e-9)
    assert list(scores) == ["factoranalysis0", "factoranalysis1", "factoranalysis2"]
    assert transformer.fit_.names == tuple(hs_missing)
    close(transformer.scorer_(transformer.inverse_transform(scores)), scores, 1e-9)
    with pytest.raises(ValueError, match="feature names"):
        transformer.transform(hs_missing.iloc[:, ::-1])


def test_posterior_scores_of_ordinal_features(hs):
    answers = hs.round().clip(2, 5)
    scores = FactorAnalysis(correlation="polychoric", scores="eap").fit_transform(answers)
    close(scores, jaxfa.EFA(1, correlation="polychoric").fit(answers).scores(answers, "eap"), 1e-9)


def test_in_a_grid_search(hs):
    pipeline = make_pipeline(FactorAnalysis(), LinearRegression())
    search = GridSearchCV(pipeline, {"factoranalysis__n_factors": [1, 3]}, cv=3).fit(
        hs, hs.x7 + hs.x8
    )
    assert search.best_params_ == {"factoranalysis__n_factors": 3}


def test_an_unidentified_model_warns(hs):
    with pytest.warns(jaxfa.FitWarning, match="do not identify"):
        FactorAnalysis(1).fit(hs[["x4", "x5"]])
