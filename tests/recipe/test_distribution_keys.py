"""Quantiles, thresholds and transforms in a recipe, as users type them."""

import numpy as np
import pytest

from sciuq.data import shipped
from sciuq.examples import simulate_rain
from sciuq.recipe import Job, read_recipe

RAIN = shipped("recipes") / "rain.yaml"
SMALL = [
    "data.source.arguments={days: 90, shape: [3, 4]}",
    "model.arguments={inputs: 2, outputs: 2, shape: [3, 4], width: 8, depth: 1}",
    "model.train={period: 2001-01, updates: 2}",
    "calibrate={period: 2001-02, members: 2}",
    "forecast.period=2001-03",
]


def job(*settings):
    return Job(read_recipe(RAIN, [*SMALL, *settings]), RAIN.parent)


@pytest.mark.parametrize(
    ("text", "numbers"),
    [("0.5", [0.5]), ("[.9, 1e-1, 0.9]", [0.1, 0.9]), ("0.1, 0.9", [0.1, 0.9]), ("'0.5'", [0.5])],
)
def test_numbers_come_alone_or_as_a_list(text, numbers):
    settings = [f"forecast.quantiles={text}", f"forecast.thresholds.rain={text}"]
    asked = read_recipe(RAIN, settings).forecast
    assert asked.quantiles == asked.thresholds["rain"] == numbers


def test_keys_that_ask_for_nothing_leave_no_trace_in_a_runs_notes():
    """Otherwise a run or a cycle that an earlier release began would not resume."""
    settings = ["forecast.quantiles=[]", "forecast.thresholds=", "forecast.simultaneous=false"]
    noted = read_recipe(RAIN.with_stem("demo"), settings).model_dump(exclude_none=True)
    assert not noted["forecast"].keys() & {"quantiles", "thresholds", "simultaneous"}
    assert not noted["channels"].keys() & {"transforms", "increment_std"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["forecast.quantiles=[10, 90]"], "as in 0.9 for 90%, and is not 10"),
        (["forecast.thresholds.rain=0,1"], "'0,1' is ambiguous"),
        (["forecast.thresholds.rain=.nan"], "finite number"),
        (["forecast.thresholds=[0.1, 10]"], "name the variable"),
        (["forecast.simultaneous=true", "forecast.coverage=null"], "give a 'coverage'"),
        (["channels.transforms.rain=(log, 0.1)"], r"as in \[log, 0.001\]"),
        (["channels.transforms.rain=ln"], "cannot be 'ln'"),
        (["channels.transforms.rain=log"], "has the value 0"),
        (["forecast.variables=humidity"], r"forecast.thresholds names \['rain'\]"),
        (
            ["data.rename={humidity: quantile}", "channels.inputs=rain, quantile"],
            r"need the names \['quantile'\]",
        ),
    ],
)
def test_mistakes_show_before_any_training(settings, message):
    with pytest.raises(ValueError, match=message):
        job(*settings)


def test_a_transformed_variable_is_scaled_by_its_transformed_values():
    needs = job("channels.transforms.rain=[log, 0.1]", "channels.increment_std.humidity=2").needs
    january = simulate_rain(31, shape=(3, 4)).astype(float)
    for name, values in (("rain", np.log(january.rain + 0.1)), ("humidity", january.humidity)):
        assert float(needs.mean[name]) == pytest.approx(values.mean().item())
        assert float(needs.std[name]) == pytest.approx(values.std().item())
    assert needs.increment_std == {"humidity": 2}
