"""Noise sources: what makes a frozen model's members differ."""

from sciuq.noise.attention import Attention
from sciuq.noise.diffusion import Diffusion as Diffusion
from sciuq.noise.disagreement import EVIDENCE as EVIDENCE
from sciuq.noise.disagreement import HEADS as HEADS
from sciuq.noise.disagreement import AttentionRecorder as AttentionRecorder
from sciuq.noise.fields import Initial, Residual
from sciuq.noise.intercept import Interceptor as Interceptor
from sciuq.noise.intercept import perturb as perturb
from sciuq.noise.layers import EVERY_LAYER as EVERY_LAYER
from sciuq.noise.layers import Hidden as Hidden
from sciuq.noise.layers import LayerRecorder as LayerRecorder
from sciuq.noise.layers import joined_rows as joined_rows
from sciuq.noise.levy import Levy
from sciuq.noise.library import PerturbationLibrary as PerturbationLibrary
from sciuq.noise.library import Resampling as Resampling
from sciuq.noise.library import library_of as library_of
from sciuq.noise.library import resampled_by as resampled_by
from sciuq.noise.mode import device_of as device_of
from sciuq.noise.mode import frozen as frozen
from sciuq.noise.mode import in_evaluation as in_evaluation
from sciuq.noise.mode import is_on as is_on
from sciuq.noise.mode import left_in_training as left_in_training
from sciuq.noise.mode import marked as marked
from sciuq.noise.mode import on_device as on_device
from sciuq.noise.mode import own_members as own_members
from sciuq.noise.quadrature import Quadrature
from sciuq.noise.reach import Unreached as Unreached
from sciuq.noise.registry import SOURCES as SOURCES
from sciuq.noise.registry import is_built_in as is_built_in
from sciuq.noise.runner import Runner as Runner
from sciuq.noise.scratch import M as M
from sciuq.noise.scratch import scratch_copy as scratch_copy
from sciuq.noise.softmax import overloads as overloads
from sciuq.noise.source import PHILOX as PHILOX
from sciuq.noise.source import SFC64 as SFC64
from sciuq.noise.source import Draws, Noise, Site
from sciuq.noise.source import NotCaseMajor as NotCaseMajor
from sciuq.noise.source import describe_noise as describe_noise
from sciuq.noise.tags import tag_of as tag_of
from sciuq.noise.weights import Weights
from sciuq.noise.weights import weight_matrices as weight_matrices

__all__ = [
    "Attention",
    "Draws",
    "Initial",
    "Levy",
    "Noise",
    "Quadrature",
    "Residual",
    "Site",
    "Weights",
]
