"""Opening files, and finding cases in them. Nothing here imports torch."""

from sciuq.data.accumulations import PERIOD
from sciuq.data.area import cell_edges, is_axis, is_evenly_spaced
from sciuq.data.axes import standard_name, standardize, with_cf_attributes
from sciuq.data.cases import (
    FEWEST_CASES,
    Cases,
    cases_at,
    check_enough,
    forecast_starts,
    possible_starts,
    samples_of,
    solved_cases,
)
from sciuq.data.catalog import read_catalog
from sciuq.data.components import (
    COMPONENT,
    component_name,
    components_of,
    is_component,
)
from sciuq.data.describe import described
from sciuq.data.forecasts import MODEL, as_forecasts, read_forecasts
from sciuq.data.grid import Grid, eastward, global_grid, is_space, match_labels, space_of
from sciuq.data.layout import Layout
from sciuq.data.lazy import as_input, source_token
from sciuq.data.levels import is_same_level, level_of, levels_in_hectopascals
from sciuq.data.meshes import Data, as_dataset, is_data, moves, on_meshes_of
from sciuq.data.needs import (
    Needs,
    all_names,
    as_names,
    forcing_to_read,
    history_offsets,
    in_memory,
    lead_offsets,
)
from sciuq.data.opening import Source, open_dataset, open_paths, opened_data
from sciuq.data.periods import ASSUMED_PERIOD, HOUR, Period, in_hours, period_attrs, spacing_of
from sciuq.data.sources import found
from sciuq.data.stations import (
    Interpolation,
    at_nearest_points,
    has_positions,
    match_stations,
    nearest_among,
    positions_of,
    station_dim,
)
from sciuq.data.tables import HEIGHT_NAMES, STATION
from sciuq.data.timeline import Timeline, parse_step
from sciuq.data.topology import CELL, CELL_POINTS, CELL_TYPE, POINT, POSITIONS, VERTEX, shared_cells
from sciuq.data.units import conversion, in_units
from sciuq.data.valid_times import VALID_TIME, is_valid_time, with_valid_time, without_valid_time
from sciuq.data.variables import SURFACE_GEOPOTENTIAL, lookup, require_variable
from sciuq.data.yaml_files import (
    NamedAxes,
    Names,
    Section,
    parsed,
    read_values,
    read_yaml,
    shipped,
    validated,
)
from sciuq.data.zones import in_utc

__all__ = [
    "ASSUMED_PERIOD",
    "CELL",
    "CELL_POINTS",
    "CELL_TYPE",
    "COMPONENT",
    "FEWEST_CASES",
    "HEIGHT_NAMES",
    "HOUR",
    "MODEL",
    "PERIOD",
    "POINT",
    "POSITIONS",
    "STATION",
    "SURFACE_GEOPOTENTIAL",
    "VALID_TIME",
    "VERTEX",
    "Cases",
    "Data",
    "Grid",
    "Interpolation",
    "Layout",
    "NamedAxes",
    "Names",
    "Needs",
    "Period",
    "Section",
    "Source",
    "Timeline",
    "all_names",
    "as_dataset",
    "as_forecasts",
    "as_input",
    "as_names",
    "at_nearest_points",
    "cases_at",
    "cell_edges",
    "check_enough",
    "component_name",
    "components_of",
    "conversion",
    "described",
    "eastward",
    "forcing_to_read",
    "forecast_starts",
    "found",
    "global_grid",
    "has_positions",
    "history_offsets",
    "in_hours",
    "in_memory",
    "in_units",
    "in_utc",
    "is_axis",
    "is_component",
    "is_data",
    "is_evenly_spaced",
    "is_same_level",
    "is_space",
    "is_valid_time",
    "lead_offsets",
    "level_of",
    "levels_in_hectopascals",
    "lookup",
    "match_labels",
    "match_stations",
    "moves",
    "nearest_among",
    "on_meshes_of",
    "open_dataset",
    "open_paths",
    "opened_data",
    "parse_step",
    "parsed",
    "period_attrs",
    "positions_of",
    "possible_starts",
    "read_catalog",
    "read_forecasts",
    "read_values",
    "read_yaml",
    "require_variable",
    "samples_of",
    "shared_cells",
    "shipped",
    "solved_cases",
    "source_token",
    "space_of",
    "spacing_of",
    "standard_name",
    "standardize",
    "station_dim",
    "validated",
    "with_cf_attributes",
    "with_valid_time",
    "without_valid_time",
]
