"""The station example: its cases, and what its model may know."""

import pytest
import torch
import xarray as xr
from toys import seeded, simulated_reports

from sciuq.examples import StationModel, station_cases

MARCH = {"period": ["2017-03-01", "2017-03-31"], "reports": 12}


@pytest.fixture
def path(tmp_path):
    simulated_reports(tmp_path / "reports.txt")
    return tmp_path / "reports.txt"


def test_the_real_file_gives_cases_within_their_period(real_data):
    cases = station_cases(real_data / "stations/jan-17-co-asos.txt.xz", 50, **MARCH)
    assert cases.station.attrs["names"] == "0CO 1V6 FNL LMO"
    assert (cases.began.dt.month == 3).all()
    assert (cases.reported.isnull() == cases.temperature.notnull()).all()


def test_a_table_as_users_save_it_gives_the_same_cases(path):
    clean, (header, *rows) = station_cases(path, 5, **MARCH), path.read_text().splitlines()
    saved = "\r\n".join(["#DEBUG: a download", header, *rows[::-1], *rows[:900], ""])
    path.write_text(saved.replace("\t", ", "), "utf-8-sig", newline="")
    xr.testing.assert_identical(station_cases(path, 5, **MARCH), clean)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("tmpc", "tmpf", "lacks the columns"), ("\tM", "\t?", "numbers"), ("2017", "2018", "period")],
)
def test_mistakes_are_explained(path, old, new, message):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        station_cases(path, 5, **MARCH)


def test_a_prediction_depends_on_the_given_reports_alone(path):
    case = station_cases(path, 1, kept=(0.5, 0.5), **MARCH).fillna(0)
    names, model = ("reported", "given", "hour", "station"), seeded(StationModel(3, width=8))
    x = torch.stack([torch.tensor(case[name].values) for name in names], 1)
    moved, others = x.clone(), (x[0, 1] == 0).nonzero()[1:, 0]
    moved[:, ::2, others] += 0.37  # their values and their times
    same = torch.isclose(model(moved), model(x))[0, 0]
    assert (~same).nonzero()[:, 0].tolist() == others.tolist()
