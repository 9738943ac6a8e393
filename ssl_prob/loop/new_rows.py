"""The rows that joined a loop last, and how they compare with the others."""

from typing import NamedTuple

import numpy as np

from ssl_prob.errors import collected_warnings, note, routine
from ssl_prob.loop.history import History
from ssl_prob.loop.learned import Data
from ssl_prob.loop.shift import shift_of, unlike

LEAST_SHARE = 0.1  # of all rows. A smaller addition is judged together with the one before, which it must not hide


class NewRows(NamedTuple):
    """Rows are given by their positions in X."""

    rows: np.ndarray
    differ: bool  # from the rows before them. If they do not, this is true one time in a hundred
    unlike: np.ndarray  # those of them that are unlike any labeled row


def new_rows_of(history: History, data: Data, arrived: np.ndarray) -> NewRows | None:
    """`arrived` is the change of the rows with which each came. Additions with no batch between them are one."""
    starts = {at.n_changes for _, at in history.rounds}
    large = [start for start in starts if np.mean(arrived >= start) >= LEAST_SHARE]
    is_new = arrived >= max([arrived.min() + 1, *large])
    if not is_new.any():
        return None
    with collected_warnings():  # the fit says what there is to say of the columns
        z = data.neighbour_features
    key = np.packbits(is_new).tobytes()
    if key not in data.shifts:
        rng = np.random.default_rng(data.seed)
        data.shifts[key] = shift_of(z, np.flatnonzero(~is_new), np.flatnonzero(is_new), rng)
    shift = data.shifts[key]
    labeled = np.flatnonzero(data.index.with_copies(data.index.mask(history.labels)))
    return NewRows(shift.new, shift.differ, unlike(z, shift, labeled, np.random.default_rng(data.seed)))


def described(new: NewRows) -> str:
    """A note, which is routine unless some rows are unlike any labeled one."""
    one = len(new.rows) == 1
    finding = "1 row was added" if one else f"{len(new.rows):,} rows were added"
    if new.differ:
        finding += f", and {'it differs' if one else 'they differ'} from the earlier rows."
    else:
        finding += ". On the whole, no difference from the earlier rows shows."
    if not len(new.unlike):
        return routine(finding)
    count = "1 new row is" if len(new.unlike) == 1 else f"{len(new.unlike):,} new rows are"
    finding += f" {count} unlike any labeled row, and may need a new class. Such rows are never safe to accept."
    return note("unlike rows", finding, "Label the next batch. status.new_rows.unlike lists them.")
