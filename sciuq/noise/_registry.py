"""The noise sources that sciuq ships, by the tags that saved calibrations hold."""

from typing import Any

from sciuq._tags import tag_of
from sciuq.noise._attention import Attention
from sciuq.noise._diffusion import Diffusion
from sciuq.noise._fields import Initial, Residual
from sciuq.noise._levy import Levy
from sciuq.noise._quadrature import Quadrature
from sciuq.noise._weights import Weights

SOURCES: dict[str, Any] = {
    kind.frozen_tag: kind
    for kind in (Attention, Diffusion, Initial, Levy, Quadrature, Residual, Weights)
}


def is_built_in(source: object) -> bool:
    return SOURCES.get(tag_of(source)) is type(source)
