"""Reading a file, beside pandas, and the transformer, beside scikit-learn's own."""

from functools import partial

import numpy as np
import pandas as pd

import jaxfa
from bench.common import bfi, timed
from bench.sweep.commands import Folder, files_to_score
from bench.sweep.job import SINGLE, Job, Jobs, Peer, share


def reading(count: int) -> Job:
    folder = Folder()
    name = files_to_score(folder.path, count)[1].name

    def peer(ours: pd.DataFrame) -> Peer:
        theirs, seconds, _ = timed(lambda: pd.read_csv(folder.path / name, dtype={"id": str}))
        return Peer("pandas", seconds, agreement=share(ours.iloc[:, 1:] == theirs.iloc[:, 1:]))

    return Job(lambda: jaxfa.read_table(folder.path / name), 1, peer, SINGLE, needs_r=False)


def transformer() -> Job:
    """Both fit five factors by ML, rotate them by varimax and score the rows."""
    from sklearn.decomposition import FactorAnalysis

    rows = bfi().dropna().to_numpy(float)

    def peer(_: np.ndarray) -> Peer:
        theirs = FactorAnalysis(5, svd_method="lapack", rotation="varimax")
        return Peer("scikit-learn", timed(partial(theirs.fit_transform, rows))[1])

    ours = jaxfa.sklearn.FactorAnalysis(5, rotation="varimax")
    return Job(partial(ours.fit_transform, rows), 1, peer, SINGLE, needs_r=False)


JOBS: Jobs = {
    "`read_table`, CSV of 300 rows × 26": partial(reading, 300),
    "`read_table`, CSV of 300,000 rows × 26": partial(reading, 300_000),
    "the transformer on bfi": transformer,
}
