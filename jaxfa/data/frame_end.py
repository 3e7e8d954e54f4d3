"""Refuses a frame whose last rows are statistics, such as means, and not cases."""

import numpy as np

from jaxfa.base.errors import InputError
from jaxfa.data import frames
from jaxfa.data.meaning import PLAIN
from jaxfa.data.table import is_plain_pandas

_LAST_ROWS, _RECENT_ROWS = 30, 2000


def require_only_cases(frame: object) -> None:
    """Check a frame, or each frame of a list. Arrays have no labels, so they pass."""
    if isinstance(frame, list | tuple) and frames.is_frame_list(frame):
        for one in frame:
            require_only_cases(one)
    if not frames.is_frame(frame):
        return
    index = getattr(frame, "index", None)
    named_rows = index is not None and index.dtype.kind in "OU"
    if not named_rows and is_plain_pandas(frame):
        return
    from jaxfa.data.files.closing import ClosingRows, statistic_named

    series = frames.FrameColumns(frame)
    labels = [index[-_RECENT_ROWS:].to_numpy(object)] if index is not None and named_rows else []
    words = series.last_words(_LAST_ROWS) | {str(x) for one in labels for x in one[-_LAST_ROWS:]}
    if not any(map(statistic_named, words)):
        return
    import pyarrow as pa

    cells = labels + [frames.cells_of(one.tail(_RECENT_ROWS)) for one in series.values()]
    recent = [pa.array([x if x is None else str(x) for x in one], pa.string()) for one in cells]
    numeric = [one for one in series.values() if one.dtype.is_numeric()]
    if not numeric:
        return
    closing = ClosingRows()
    closing.add_cells(max(len(numeric[0]) - _RECENT_ROWS, 0), recent)
    closing.add_numbers(
        0, [frames.column_numbers("", one, PLAIN).astype(np.float64) for one in numeric]
    )
    try:
        closing.refuse()
    except InputError as error:
        raise InputError(str(error).replace("he file", "he table")) from None
