"""Calling conventions: one file a model family. None imports its model's package until it runs."""

from sciuq.adapters._channels import Channels
from sciuq.adapters._climax import ClimaX
from sciuq.adapters._neuralop import NeuralOperator
from sciuq.adapters._protocol import Adapter, Inputs
from sciuq.adapters._series import Series
from sciuq.adapters._stormer import Stormer
from sciuq.data._needs import Needs

__all__ = [
    "Adapter",
    "Channels",
    "ClimaX",
    "Inputs",
    "Needs",
    "NeuralOperator",
    "Series",
    "Stormer",
]
