"""The noise sources that sciuq ships, by the tags that saved calibrations hold."""

from typing import Any

from sciuq.noise.attention import Attention
from sciuq.noise.diffusion import Diffusion
from sciuq.noise.fields import Initial, Residual
from sciuq.noise.levy import Levy
from sciuq.noise.quadrature import Quadrature
from sciuq.noise.tags import tag_of
from sciuq.noise.weights import Weights

SOURCES: dict[str, Any] = {
    kind.frozen_tag: kind
    for kind in (Attention, Diffusion, Initial, Levy, Quadrature, Residual, Weights)
}


def is_built_in(source: object) -> bool:
    return SOURCES.get(tag_of(source)) is type(source)
