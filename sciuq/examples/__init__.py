"""A small model and a simulator, for the demo and the recipes."""

from sciuq.examples._sphere import simulate_sphere
from sciuq.examples._transformer import GridTransformer

__all__ = ["GridTransformer", "simulate_sphere"]
