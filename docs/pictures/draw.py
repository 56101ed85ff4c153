"""Draws the manual's pictures, all from simulated data: ``python docs/pictures/draw.py [NAME ...]``.

Run it in the repository's root. It takes the weights that ``sciuq run`` leaves in ``out/`` for the
recipes ``demo`` and ``burgers``, and trains any that are missing.
"""

import io
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import skfem
import xarray as xr
from PIL import Image
from skfem.models.poisson import laplace, mass

import sciuq
from sciuq.examples import simulate_rain
from sciuq.plot.colours import difference_scales, value_scale
from sciuq.plot.panels import Panel, drawn
from sciuq.plot.selection import select
from sciuq.plot.views import view_of

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1] / "benchmarks"))

from trained import trained  # noqa: E402


@cache
def demo():
    """A calibrated forecast of the demo's flow from its last start, and the truth."""
    job, model = trained("recipes/demo.yaml")
    uq = sciuq.wrap(model, job.adapter).calibrate(job.parts["calibrate"], steps=job.steps)
    truth = job.parts["forecast"]
    return job.ensemble(uq, truth, job.starts("forecast", 5)[-1:]).compute(), truth


def readme():
    """The first three panels of `maps` from above the North Pole, which fit one row."""
    ens, truth = demo()
    case = select(ens.isel(latitude=ens.latitude > 15), "psi", truth, None, None)
    case = replace(case, quantity=replace(case.quantity, interval=20, is_smooth=True))
    view = view_of(case.ens, case.stored_mean, None, is_contoured=True)
    wanted = {"truth": case.truth(), "mean": case.mean(), "spread": case.spread()}
    observed, mean, spread = view.computed(wanted).values()
    shared = value_scale([observed, mean], case.quantity)
    panels = [
        Panel("Truth", observed, shared, observed),
        Panel("Ensemble mean", mean, shared, mean),
        Panel("Ensemble spread", spread, difference_scales(spread, None, case.quantity)[0], mean),
    ]
    return drawn(case, view, panels)


def stamps():
    ens, truth = demo()
    pacific = ens.isel(latitude=abs(ens.latitude - 45) < 28).sel(longitude=slice(130, 260))
    return sciuq.plot.stamps(pacific, "psi", truth, members=range(8), contours=20)


def chances():
    """Persistence of simulated rain, calibrated as an archive."""
    truth = simulate_rain(400)[["rain"]]
    lead = [np.timedelta64(1, "D")]
    persistence = truth.isel(time=slice(-1)).expand_dims(prediction_timedelta=lead, axis=1)
    calibration = sciuq.calibrate(persistence.isel(time=slice(360)), truth)
    later = persistence.isel(time=slice(360, None))
    wettest = later.isel(time=[int(later.rain.mean(later.rain.dims[1:]).argmax("time"))])
    ens = calibration.apply(wettest, thresholds={"rain": [1, 5]})
    return sciuq.plot.chances(ens, "rain", truth)


def mesh():
    """Heat flow in a plate with a hole and a notch. Each member is solved for another random source."""
    plate = skfem.MeshTri.init_tensor(np.linspace(0, 2, 33), np.linspace(0, 1, 17))
    x, y = plate.p[:, plate.t].mean(1)
    is_hole = (np.abs(x - 0.5) < 0.125) & (np.abs(y - 0.5) < 0.125)
    is_notch = (x > 1.5) & (y > 0.5)
    plate = plate.remove_elements(np.flatnonzero(is_hole | is_notch))
    basis = skfem.Basis(plate, skfem.ElementTriP1())
    rng = np.random.default_rng(0)

    def solved():
        waves = np.cos(rng.normal(0, 3, (8, 2)) @ plate.p + rng.uniform(0, 2 * np.pi, (8, 1)))
        load = mass.assemble(basis) @ (100 + 10 * waves.sum(0))
        return skfem.solve(*skfem.condense(laplace.assemble(basis), load, D=plate.boundary_nodes()))

    coords = {
        "sample": [0],
        "x": ("point", plate.p[0]),
        "y": ("point", plate.p[1]),
        "cell_points": (("cell", "vertex"), plate.t.T),
        "cell_type": ("cell", np.full(plate.nelements, 5)),
    }
    attrs = {"long_name": "Simulated warming of a plate", "units": "K"}
    members = [[solved() for _ in range(16)]]
    ens = xr.Dataset({"u": (("sample", "number", "point"), members, attrs)}, coords)
    truth = xr.Dataset({"u": (("sample", "point"), [solved()], attrs)}, coords)
    return sciuq.plot.maps(ens, "u", truth)


def line():
    """An FNO's rollout of Burgers' equation, for a sample that it was not calibrated on."""
    job, model = trained("recipes/burgers.yaml")
    solved = job.parts["calibrate"]
    uq = sciuq.wrap(model, job.adapter).calibrate(solved.isel(sample=slice(100)), steps=5)
    truth = solved.isel(sample=[-1])
    ens = uq.forecast(truth, steps=5, times=truth.time[:1], members=16, coverage=0.9)
    return sciuq.plot.maps(ens, "u", truth)


def save(figure, path):
    """With 256 colours, to keep the file small."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    Image.open(image).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
        path, optimize=True
    )


if __name__ == "__main__":
    pictures = {draw.__name__: draw for draw in (readme, stamps, chances, mesh, line)}
    for name in sys.argv[1:] or pictures:
        save(pictures[name](), HERE / f"{name}.png")
