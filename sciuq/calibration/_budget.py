"""How many cases a fit takes on, and whether at every point, so that its memory is bounded."""

import math

from sciuq.calibration._cells import Cells
from sciuq.calibration._trials import spaced
from sciuq.data import FEWEST_CASES, Cases

# At every point: the most cases, bytes of members, and points, and the fewest cases to cut down to.
_MOST_CASES, _MOST_BYTES, _MOST_POINTS, _ENOUGH_CASES = 2048, 2**31, 2**17, 128
# In cells: the most cases, the bytes of members and values of a channel to aim at, and the cells.
_CASES, _BYTES, _VALUES, _CELLS = 256, 2**28, 2**20, (512, 2**14)
_MOST_FITS = 2**20  # one for each place, channel and lead, and all in this process: some minutes


def within_budget(cases: Cases, steps: int, members: int, all_asked: bool) -> tuple[Cases, Cells]:
    """With ``all_asked``, the user named the cases, and none is left out."""
    space = cases.layout.grid.shape
    points = math.prod(space)
    each = members * steps * cases.layout.row_bytes(cases.needs.outputs)
    needed = len(cases) if all_asked else min(len(cases), _ENOUGH_CASES)
    room = _MOST_FITS // (steps * len(cases.layout.channels(cases.needs.outputs)))
    whole = points <= min(_MOST_POINTS, room) and needed * each <= _MOST_BYTES
    if whole or cases.on_mesh or points <= _CELLS[0]:  # A mesh's order tells nothing of neighbours.
        return cases if all_asked else affordable(cases, steps, members, Cells()), Cells()
    cases = cases if all_asked else cases.take(spaced(len(cases), _CASES))
    most = min(room, min(_VALUES, _BYTES * points // each) // len(cases))
    return cases, Cells.at_most(min(max(most, _CELLS[0]), _CELLS[1]), space)


def affordable(cases: Cases, steps: int, members: int, cells: Cells) -> Cases:
    """Cases spread over the whole, as many as there is room for."""
    layout = cases.layout
    places = math.prod(cells.shape(layout.grid.shape))
    fitting = _MOST_BYTES // (
        4 * members * steps * len(layout.channels(cases.needs.outputs)) * places
    )
    return cases.take(spaced(len(cases), min(_MOST_CASES, max(FEWEST_CASES, fitting))))
