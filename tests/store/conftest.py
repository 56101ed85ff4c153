import pytest
from writers import files, forecast

import sciuq


@pytest.fixture(scope="session")
def undisturbed(calibrated, tmp_path_factory):
    """The files of the store that every interrupted write must end in."""
    sciuq.write(forecast(calibrated), store := tmp_path_factory.mktemp("undisturbed"))
    return files(store)


@pytest.fixture(scope="session")
def saved(calibrated, tmp_path_factory):
    calibrated.save(folder := tmp_path_factory.mktemp("calibration"))
    return folder
