"""Pictures of fields on lines, grids and meshes, and of their components."""

import numpy as np
import pytest
import xarray as xr
from looking import colours_at, heading, panels, shades
from shapes import holed_block, on_mesh, ramp, steady

from sciuq import plot
from sciuq.plot import meshes

X, Y, Z = np.linspace(0, 4, 9), np.linspace(0, 1, 5), np.linspace(0, 2, 5)
CUBE = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)]


def unit_lengths(axes):
    """In pixels, of one unit along x and along y."""
    axes.apply_aspect()
    return np.diff(axes.transData.transform([(0, 0), (1, 1)]), axis=0)[0]


def area(surface):
    first, second, third = surface.positions[surface.triangles].transpose(1, 0, 2)
    return np.abs(np.linalg.det(np.stack([second - first, third - first], 1))).sum() / 2


@pytest.mark.parametrize("field", [ramp(x=X, y=Y), ramp(y=Y[::-1], x=X)])
def test_a_grid_is_to_scale_with_x_across(field):
    ens, truth = steady(field)
    figure = plot.maps(ens, "u", truth)
    for axes in panels(figure).values():
        across, up = unit_lengths(axes)
        assert across == pytest.approx(up)
    np.testing.assert_allclose(shades(figure.axes[0]).get_array(), X + 10 * Y[:, None])
    assert heading(figure) == "u Sample 7"


def test_a_domain_too_thin_to_see_says_that_it_is_stretched():
    assert "not to scale" in heading(plot.maps(steady(ramp(x=100 * X, y=Y))[0], "u"))


def test_a_curvilinear_grid_has_its_own_shape():
    radius, angle = np.meshgrid([1.0, 1.5, 2], np.linspace(0, np.pi, 13))
    place = {"x": (("i", "j"), radius * np.cos(angle)), "y": (("i", "j"), radius * np.sin(angle))}
    figure = plot.maps(steady(xr.DataArray(angle, place, ("i", "j"), "u"))[0], "u")
    hole, ring = colours_at(figure, figure.axes[0], [(0, 0.5), (0, 1.5)])
    assert hole.min() == 1 > ring.max()


def test_a_solid_grid_names_its_slice():
    ens, truth = steady(ramp(x=X, y=Y, z=Z))
    for section, named, values in (
        (None, "slice at z = 1", X + 10 * Y[:, None] + 100),
        ({"y": 0.3}, "slice at y = 0.25", X + 2.5 + 100 * Z[:, None]),
    ):
        figure = plot.maps(ens, "u", truth, section=section)
        assert heading(figure) == f"u Sample 7, {named}"
        np.testing.assert_allclose(shades(figure.axes[0]).get_array(), values)
    assert heading(plot.maps(ens.sel(z=1.5), "u", truth)) == "u Sample 7, z = 1.5"


@pytest.mark.parametrize("on", ["point", "cell"])
@pytest.mark.parametrize(("dimensions", "kind"), [(2, 9), (3, 12)])
def test_a_mesh_keeps_its_hole_and_has_its_values_in_place(dimensions, kind, on):
    ens, truth = on_mesh(*holed_block(dimensions), kind, on)
    figure = plot.maps(ens, "u", truth, section={"z": 1.25} if dimensions == 3 else None)
    axes = figure.axes[0]
    assert np.divide(*unit_lengths(axes)) == pytest.approx(1)
    hole, inside = colours_at(figure, axes, [(1.5, 1.5), (3.3, 0.6)])
    value = {(2, "point"): 9.3, (3, "point"): 134.3, (2, "cell"): 8, (3, "cell"): 17}[
        dimensions, on
    ]
    assert hole.min() == 1
    np.testing.assert_allclose(inside, shades(axes).to_rgba(value)[:3], atol=0.05)
    assert ("slice at z = 1.25" in heading(figure)) == (dimensions == 3)


def test_each_sample_is_drawn_on_its_own_padded_mesh():
    points, cells = holed_block(2)
    large, _ = on_mesh(points, cells, 9)
    small, _ = on_mesh(points[:8], cells[:2], 9)
    padded = small.pad(point=(0, len(points) - 8), cell=(0, len(cells) - 2))
    padded["cell_points"] = padded.cell_points.fillna(-1).astype(int)
    padded["cell_type"] = padded.cell_type.fillna(0).astype(int)
    ens = xr.concat([large, padded.assign_coords(sample=[8])], "sample", coords="all")
    axes = plot.maps(ens.assign_coords(point_count=("sample", [len(points), 8])), "u").axes[0]
    assert [*axes.get_xlim(), *axes.get_ylim()] == pytest.approx([0, 1, 0, 2], abs=0.05)


@pytest.mark.parametrize(
    ("kind", "points", "wanted"),
    [
        (8, [(0, 0), (2, 0), (0, 1), (2, 1)], 2),
        (7, [(0, 0), (2, 0), (2, 1), (1, 2), (0, 1)], 3),
        (22, [(0, 0), (2, 0), (0, 2), (1, 0), (1, 1), (0, 1)], 2),
        (23, [(0, 0), (2, 0), (2, 2), (0, 2), (1, 0), (2, 1), (1, 2), (0, 1)], 4),
        (28, [(0, 0), (2, 0), (2, 2), (0, 2), (1, 0), (2, 1), (1, 2), (0, 1), (1, 1)], 4),
    ],
)
def test_a_flat_cells_triangles_cover_it_once(kind, points, wanted):
    triangles = meshes.triangles_of(np.array([[*range(len(points)), -1]]), np.array([kind]))
    surface = meshes.flat(np.array(points, float), triangles)
    assert area(surface) == pytest.approx(wanted)
    assert len(surface.edges()[1]) == min(len(points), 8)


@pytest.mark.parametrize(
    ("kind", "points", "area_at"),
    [
        (10, [CUBE[i] for i in (0, 1, 3, 4)], lambda z: (1 - z) ** 2 / 2),
        (11, [CUBE[i] for i in (0, 1, 3, 2, 4, 5, 7, 6)], lambda z: 1),
        (12, CUBE, lambda z: 1),
        (13, [CUBE[i] for i in (0, 1, 3, 4, 5, 7)], lambda z: 0.5),
        (14, [*CUBE[:4], (0.5, 0.5, 1)], lambda z: (1 - z) ** 2),
    ],
)
def test_a_solid_cells_cut_has_its_area_and_a_linear_field_exactly(kind, points, area_at):
    points = np.array(points, float)
    solids = meshes.tetrahedra_of(np.arange(len(points))[None], np.array([kind]))
    for z in (0, 0.3, 1):
        surface = meshes.cut(points[:, :2], points[:, 2], solids, z)
        assert area(surface) == pytest.approx(area_at(z))
        linear = surface.positions @ [1, 10] + 100 * z
        np.testing.assert_allclose(surface.interpolated(points @ [1, 10, 100]), linear)


def test_a_shell_shows_its_near_side_unless_that_is_cut_away():
    ens, truth = on_mesh(np.multiply(CUBE, [3, 2, 1]), [[4, 5, 6, 7], [0, 1, 2, 3]], 9, "cell")
    for section, named, cell in ((None, "from +z", 0), ({"z": 0.5}, "from +z, below z = 0.5", 1)):
        figure = plot.maps(ens, "u", truth, section=section)
        (colour,) = colours_at(figure, figure.axes[0], [(2, 0.5)])
        np.testing.assert_allclose(colour, shades(figure.axes[0]).to_rgba(cell)[:3], atol=0.01)
        assert heading(figure).endswith(f"surface seen {named}")


def test_points_without_cells_are_dots_and_in_a_solid_only_those_near_the_slice():
    cloud = ramp(x=X, y=Y, z=Z).stack(point=["x", "y", "z"]).reset_index("point")
    ens, truth = steady(cloud)
    figure = plot.maps(ens, "u", truth, section={"z": 0.6})
    assert "points within 0.1 of z = 0.6" in heading(figure)
    dots = shades(figure.axes[0])
    np.testing.assert_allclose(dots.get_array(), dots.get_offsets() @ [1, 10] + 50)


def test_a_line_shows_its_bounds_and_the_truth():
    ens, truth = steady(ramp(x=X[::-1]))
    stated = ens.assign(
        u_lower=(truth.u - 1).assign_attrs(coverage=0.8),
        u_upper=(truth.u + 5).assign_attrs(coverage=0.8),
    )
    for forecast, label, half in ((stated, "80% bounds", 3), (ens, "mean ± spread", 2**0.5)):
        whole, close = plot.maps(forecast, "u", truth).axes
        assert [text.get_text() for text in whole.get_legend().texts] == [label, "mean", "truth"]
        np.testing.assert_allclose([line.get_ydata() for line in whole.lines], [X + 2, X])
        x, y = shades(whole).get_paths()[0].vertices.T
        np.testing.assert_allclose(np.abs(y - x - 2), half)
        np.testing.assert_allclose(close.lines[-1].get_ydata(), -2)


def vector(**labels):
    field = xr.DataArray([3.0, 4.0], dims="component") + 0 * ramp(x=X, y=Y)
    return steady(field.rename("u").assign_coords(labels), (0, 9))


@pytest.mark.parametrize(
    ("labels", "component", "title", "truth_value", "mean"),
    [
        ({"component": ["x", "y"]}, None, "u, component x", 3, 7.5),
        ({"component": ["x", "y"]}, "y", "u, component y", 4, 8.5),
        ({}, 1, "u, component 1", 4, 8.5),
        ({}, "magnitude", "u, magnitude", 5, (5 + np.hypot(12, 13)) / 2),
    ],
)
def test_a_vectors_component_is_chosen_and_named(labels, component, title, truth_value, mean):
    ens, truth = vector(**labels)
    if labels:
        truth = truth.isel(component=[1, 0])
    figure = plot.maps(ens, "u", truth, component=component)
    assert figure.get_suptitle() == title
    np.testing.assert_allclose(shades(figure.axes[0]).get_array(), truth_value)
    np.testing.assert_allclose(shades(figure.axes[1]).get_array(), mean)
    (ranked,) = plot.error_by_spread(ens, "u", truth, component=component).axes
    assert ranked.texts[0].get_text() == f"{title}, sample 7"
    np.testing.assert_allclose(ranked.lines[1].get_ydata(), mean - truth_value)


def test_a_tensors_component_may_be_named_or_selected_first():
    labels = {"component": ["x", "y"], "component_2": ["x", "y"]}
    ens, truth = steady((xr.DataArray([[1, 2], [3, 4]], labels) + 0 * ramp(x=X, y=Y)).rename("u"))
    for figure in (
        plot.maps(ens, "u", truth, component=("y", "x")),
        plot.maps(ens.sel(component="y", component_2="x"), "u", truth),
    ):
        assert figure.get_suptitle() == "u, component y, x"
        np.testing.assert_allclose(shades(figure.axes[0]).get_array(), 3)


def test_a_plume_of_a_cell_field_is_at_the_nearest_cell_and_names_a_numeric_start():
    ens, _ = on_mesh(*holed_block(2), 9, "cell")
    ens = ens.expand_dims(time=[0.5], prediction_timedelta=[0.1, 0.2])
    (axes,) = plot.plume(ens, "u", point={"x": 3.3, "y": 0.6}).axes
    assert axes.get_title() == "At x 3.5, y 0.5"
    np.testing.assert_allclose(axes.lines[-1].get_ydata(), 8 + 2)
    assert heading(plot.maps(ens, "u")) == "u Sample 7, start 0.5, lead +0.2, valid 0.7"


def test_mistakes_in_pde_pictures_are_explained():
    solid, _ = steady(ramp(x=X, y=Y, z=Z))
    block, _ = on_mesh(*holed_block(3), 12)
    ens, truth = vector(component=["x", "y"])
    single = xr.Dataset({"u_mean": ens.u.mean("number"), "u_spread": ens.u.std("number")})
    for draw, message in (
        (lambda: plot.maps(solid, "u", section={"w": 1}), r"along 1 of \['x', 'y', 'z'\]"),
        (lambda: plot.maps(solid, "u", section={"z": 3}), "has z from 0 to 2"),
        (lambda: plot.maps(block, "u", section={"x": -1}), "has x from 0 to 4"),
        (lambda: plot.maps(ens, "u", section={"x": 1}), "has fewer"),
        (lambda: plot.maps(ens, "u", component="z"), "Give one label for each"),
        (lambda: plot.maps(solid, "u", component="x"), "has no components"),
        (lambda: plot.maps(single, "u", component="magnitude"), "taken of each member"),
        (lambda: plot.maps(ens, "u", truth.sel(component="y")), "has no component 'x'"),
        (
            lambda: plot.maps(ens, "u", truth.sel(component=["x"]), component="magnitude"),
            "same comp",
        ),
    ):
        with pytest.raises(ValueError, match=message):
            draw()
