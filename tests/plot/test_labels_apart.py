"""No two labels of a picture run together, and none is cut off."""

import numpy as np
import pytest
from looking import bars, collisions
from shapes import chart, dated, ramp, steady

from sciuq import plot

UNIT = np.linspace(0, 1, 6)
LONG = "The rather long name that a file gives to its variable, which takes more than one line"
CASES = {
    "pascals": (dated(chart("msl", "Pa", 101300, 2500), (-300, 500)), {"units": "Pa"}),
    "calm": (dated(chart("msl", "Pa", 101400, 10)), {}),
    "height": (dated(chart("z", "m2 s-2", 54000, 3000), (-90, 200)), {}),
    "globe": (
        dated(chart("msl", "Pa", 101300, 4000, np.arange(90.0, -91, -6), np.arange(0.0, 360, 6))),
        {},
    ),
    "valley": (dated(chart("tp", "m", 0.01, 0.01, 46 + UNIT / 40, -123 + UNIT / 50)), {}),
    "tiny": (steady(1e-7 * ramp(x=1e-4 * UNIT, y=3e-4 * UNIT), (1e-11, 3e-11)), {}),
    "nearly constant": (steady(1e5 + ramp(x=1e3 + UNIT, y=UNIT) / 1e3, (0, 1e-3)), {}),
    "tall": (steady(ramp(x=UNIT, y=9 * UNIT).assign_attrs(long_name=LONG)), {"contours": 10}),
    "wide": (steady(ramp(x=900 * UNIT, y=100 * UNIT)), {}),
    "line": (steady(ramp(x=1e4 * UNIT).assign_attrs(long_name=LONG)), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_labels_of_maps_are_apart(case, monkeypatch):
    (ens, truth), asked = CASES[case]
    figure = plot.maps(ens, *ens.data_vars, truth, **asked)
    assert collisions(figure, monkeypatch) == []
    for bar in bars(figure):
        labels = [label.get_text() for label in bar.get_xticklabels()]
        assert len(set(labels)) == len(labels) > 1


def test_the_labels_of_the_other_pictures_are_apart(monkeypatch):
    ens, truth = dated(chart("t", "K", 280, 9, long_name=LONG), range(13))
    for figure in (
        plot.stamps(ens, "t", truth),
        plot.chances(ens, "t", truth, thresholds=[273.15, 278.15, 283.15, 288.15]),
        plot.plume(ens, "t", truth),
        plot.error_by_spread(ens, "t", truth),
    ):
        assert collisions(figure, monkeypatch) == []


def test_that_measure_sees_labels_that_run_together(monkeypatch):
    figure = plot.maps(CASES["height"][0][0], "z")
    bars(figure)[0].set_xticks([5400, 5410], ["5400", "5410"])
    assert collisions(figure, monkeypatch) == [("5400", "5410")]
