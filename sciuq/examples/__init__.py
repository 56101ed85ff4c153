"""Small models and their data, mostly simulated, for the demo and the recipes."""

from sciuq.examples._burgers import simulate_burgers
from sciuq.examples._darcy import simulate_darcy
from sciuq.examples._plates import simulate_plates
from sciuq.examples._sphere import simulate_sphere
from sciuq.examples._station_model import StationModel
from sciuq.examples._stations import station_cases
from sciuq.examples._transformer import GridTransformer

__all__ = [
    "GridTransformer",
    "StationModel",
    "simulate_burgers",
    "simulate_darcy",
    "simulate_plates",
    "simulate_sphere",
    "station_cases",
]
