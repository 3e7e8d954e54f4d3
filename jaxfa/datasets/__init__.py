"""Public data for the tutorials."""

from pathlib import Path

import pandas as pd

HOLZINGER_SWINEFORD = Path(__file__).with_name("hs1939.csv")


def holzinger_swineford() -> pd.DataFrame:
    """Nine tests of 301 pupils, with their `sex`, `ageyr` and `school`.

    `x1` to `x3` are visual, `x4` to `x6` verbal, and `x7` to `x9` tests of speed. The data are
    Holzinger and Swineford's (1939), in the scaling that the R package lavaan distributes.
    `datasets.HOLZINGER_SWINEFORD` is the path of the same data as a CSV file.
    """
    return pd.read_csv(HOLZINGER_SWINEFORD)
