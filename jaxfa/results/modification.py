"""The table of a model's score tests."""

import math
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.result import batch_index

if TYPE_CHECKING:
    import pandas as pd


def ranked_tests(names: "pd.DataFrame", mi: Array, epc: Array) -> "pd.DataFrame":
    """A frame of the finite tests, with each dataset's largest first.

    `mi` and `epc` have any batch axes, and then one for the rows of `names`.
    """
    import pandas as pd

    batch = mi.shape[:-1]
    mi, epc = (part.reshape(math.prod(batch), len(names)) for part in (mi, epc))
    order = np.argsort(-mi, axis=1, kind="stable")
    datasets, places = np.nonzero(np.take_along_axis(np.isfinite(mi), order, 1))
    tests = order[datasets, places]
    table = names.iloc[tests].assign(mi=mi[datasets, tests], epc=epc[datasets, tests])
    return table.set_axis(batch_index(batch)[datasets] if batch else pd.RangeIndex(len(table)))
