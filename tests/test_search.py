"""The search over starts, on made-up problems whose every start has a known end."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxfa.engine import search

MOST = 40


def run(ends, budget, capacity):
    """`ends[i, s]` is where start s of dataset i ends. Its point is that number too."""
    asked = np.zeros(ends.shape, int)

    def solve(rows, starts, tolerance, guess):
        if guess is not None:
            return {"value": guess[rows, 0], "point": guess[rows]}
        np.add.at(asked, (rows, starts), 1)
        return {"value": ends[rows, starts], "point": ends[rows, starts, None]}

    rows = np.arange(len(ends))
    best = solve(rows, 0, search.TOLERANCE, None)
    return best, search.search(solve, best, rows, budget, capacity), asked


@given(
    st.integers(0, 2**32),
    st.integers(1, 12),
    st.integers(0, 6),
    st.integers(1, 50),
    st.integers(1, 99),
)
def test_the_best_start_wins_and_each_dataset_gets_its_own_budget(
    seed, least, per_rival, agreeing, capacity
):
    rng = np.random.default_rng(seed)
    ends = rng.choice([0.0, 1, 2, 3, np.inf], (6, MOST), p=rng.dirichlet(np.ones(5)))
    budget = search.Budget(least, per_rival, MOST, agreeing)
    best, report, asked = run(ends, budget, capacity)
    for i, made in enumerate(report["n_starts"]):
        seen = ends[i, :made]
        optima = np.unique(seen)
        assert (asked[i] == (np.arange(MOST) < made)).all()
        assert best["value"][i] == best["point"][i, 0] == seen.min()
        assert report["n_optima"][i] == len(optima)
        assert report["margin"][i] == (optima[1] - optima[0] if len(optima) > 1 else np.inf)
        enough = (
            made >= least + per_rival * (len(optima) - 1) or (seen == seen.min()).sum() >= agreeing
        )
        assert made >= least
        assert made == MOST or least == 1 or (enough and np.isfinite(seen.min()))
        assert run(ends[i : i + 1], budget, 1000)[1]["n_starts"] == made


def test_starts_that_agree_end_the_search():
    _, report, _ = run(np.zeros((1, MOST)), search.Budget(8, 10, MOST), 100)
    assert report["n_starts"] == 8
