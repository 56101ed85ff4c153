"""A small model and some simulators, for the demo and the recipes."""

from sciuq.examples._burgers import simulate_burgers
from sciuq.examples._darcy import simulate_darcy
from sciuq.examples._plates import simulate_plates
from sciuq.examples._sphere import simulate_sphere
from sciuq.examples._transformer import GridTransformer

__all__ = [
    "GridTransformer",
    "simulate_burgers",
    "simulate_darcy",
    "simulate_plates",
    "simulate_sphere",
]
