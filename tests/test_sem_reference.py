"""SEMs against lavaan, and against the literature."""

import numpy as np
import pytest

import jaxfa
from jaxfa import SEM
from tests.helpers import REFERENCE, ROOT, case_data, close, published


def by_name(frame):
    rows = {(row.lhs, row.op, row.rhs, row.group): row for row in frame.itertuples()}
    return rows | {(b, op, a, group): row for (a, op, b, group), row in rows.items() if op == "~~"}


def own_rows(frame, expected):
    rows = by_name(frame)
    return [rows[row["lhs"], row["op"], row["rhs"], row["group"]] for row in expected]


CASES = [case for path in sorted(REFERENCE.glob("sem*.json")) for case in published(path.stem)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_lavaan(case):
    options = dict(case["options"])
    expected = case["expected"]
    tol = case["tol"]
    data = case_data(case)
    syntax = options.pop("model")
    if "rotation" in options:
        given = options["rotation"]
        options["rotation"] = jaxfa.Rotation(**given) if isinstance(given, dict) else None
    fit = SEM(syntax, **options).fit(data)
    assert fit.converged
    assert fit.n_obs == case["n_obs"]
    assert list(fit.group_labels) == expected.get("group_labels", list(fit.group_labels))
    assert len(fit.parameters()) == len(expected["parameters"])
    for ours, theirs in zip(
        own_rows(fit.parameters(), expected["parameters"]), expected["parameters"], strict=True
    ):
        close(
            [ours.est, ours.se, ours.std_all], [theirs["est"], theirs["se"], theirs["std_all"]], tol
        )
    for name, value in expected["fit"].items():
        assert fit.indices[name] == pytest.approx(value, abs=tol), name
    if listed := expected.get("modification_indices"):
        ours = own_rows(fit.modification_indices(), listed)
        close([[row.mi, row.epc] for row in ours], [[row["mi"], row["epc"]] for row in listed], tol)
    if test := expected.get("comparison"):
        restricted = SEM(f"{syntax}\n{test['restriction']}", **options).fit(data)
        for found in (jaxfa.compare(fit, restricted), jaxfa.compare(restricted, fit)):
            assert (found.chi_square, found.df) == pytest.approx(
                (test["chi_square"], test["df"]), abs=tol
            )


def test_the_power_of_muthen_and_muthen(optimised):
    summary = (
        jaxfa.Study.from_toml(ROOT / "configs" / "power.toml")
        .run()
        .summary()
        .set_index("parameter")
    )
    assert summary.power["f1~~f2"] == pytest.approx(0.81, abs=0.015)
    close(summary.true, summary.generating, 1e-6)
    assert np.isclose(summary.true["y1~~y1"], 0.36)
