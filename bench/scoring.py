"""Scoring 25 items on 5 factors, on one core: arrays beside NumPy, and a file beside pandas."""

import argparse
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import jaxfa
from bench.common import DATA, measured_process, print_machine, print_table, timed, use_cores
from jaxfa.scoring.weights import METHODS

PANDAS = """
import sys, json, numpy, pandas
model = json.load(open(sys.argv[1]))
table = pandas.read_csv(sys.argv[2], dtype={"id": str})
scores = ((table[model["names"]] - model["mean"]) / model["sd"]) @ numpy.array(model["weights"])
pandas.concat([table["id"], scores], axis=1).to_csv(sys.argv[3], index=False)
"""


def row_by_row(scorer: jaxfa.Scorer, rows: np.ndarray) -> np.ndarray:
    loadings, phi, _, cor = scorer.solution
    structure, scores = loadings @ phi, []
    for z in (rows - scorer.mean) / scorer.sd:
        has = ~np.isnan(z)
        scores.append(z[has] @ np.linalg.solve(cor[np.ix_(has, has)], structure[has]))
    return np.array(scores)


def arrays(fit: jaxfa.EFAFit, rows: np.ndarray) -> None:
    import jax

    scorer, table = fit.scorer(), []
    expected, numpy_seconds, _ = timed(lambda: ((rows - scorer.mean) / scorer.sd) @ scorer.weights)
    inputs = {
        "float64 array": rows,
        "float32 array": rows.astype(np.float32),
        "pandas frame": pd.DataFrame(rows, columns=scorer.names),
        "float32 device array": jax.device_put(rows.astype(np.float32)),
    }
    for name, data in inputs.items():
        scores, seconds, _ = timed(lambda data=data: np.asarray(scorer(data)))
        np.testing.assert_allclose(scores, expected, atol=1e-5)
        table.append([name, f"{1e3 * seconds:.0f}", f"{numpy_seconds / seconds:.1f}x NumPy"])

    holed = np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)
    expected, loop_seconds, _ = timed(lambda: row_by_row(scorer, holed[:10_000]))
    np.testing.assert_allclose(scorer(holed[:10_000]), expected, atol=1e-9)
    for method in METHODS:
        seconds = timed(lambda method=method: fit.scores(holed, method), 1)[1]
        ratio = loop_seconds / 10_000 * len(rows) / seconds
        table.append(
            [
                f"10% missing, {method}",
                f"{1e3 * seconds:.0f}",
                f"{ratio:.0f}x a loop of regression scores",
            ]
        )
    print_table([f"{len(rows):,} rows", "ms", "Speed"], table)
    print(f"One row: {100 * min(timeit.repeat(lambda: scorer(rows[0]), number=10_000)):.0f} us\n")


def file(fit: jaxfa.EFAFit, rows: np.ndarray, count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model, source, out = (Path(folder) / name for name in ("model.json", "in.csv", "out.csv"))
        fit.scorer().save(model)
        block = pd.DataFrame(rows[:100_000].astype(int), columns=fit.names).rename("{:08}".format)
        header, body = block.to_csv(index_label="id").split("\n", 1)
        with source.open("w") as text:
            text.writelines([header + "\n", *[body] * (count // 100_000)])
        ours = measured_process(
            [sys.executable, "-m", "jaxfa", "score", model, source, "--out", out]
        )
        theirs = measured_process([sys.executable, "-c", PANDAS, model, source, out])
    rows = [
        [name, f"{seconds:.1f}", f"{peak:,.0f}"]
        for name, (seconds, peak) in (("`jaxfa score`", ours), ("pandas", theirs))
    ]
    print_table([f"CSV of {count:,} rows", "Seconds", "Peak MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file-rows", type=int, default=10_000_000)
    options = parser.parse_args()
    use_cores(1)
    print_machine()
    data = jaxfa.read_table(DATA / "bfi.csv", ["A1:O5"]).dropna()
    fit = jaxfa.EFA(5).fit(data)
    rows = data.to_numpy(float)[np.random.default_rng(0).integers(len(data), size=2_000_000)]
    arrays(fit, rows)
    if options.file_rows:
        file(fit, rows, options.file_rows)


if __name__ == "__main__":
    main()
