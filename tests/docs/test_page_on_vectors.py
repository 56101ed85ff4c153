"""The example of a vector field runs."""

from manual import blocks
from toys import Mixer, wind


def test_the_page_on_vectors_runs(untuned):
    names = {"model": Mixer(3, 3), "flow": wind(30)}
    exec("".join(blocks("docs/vectors.md", "python")), names)
    assert names["scores"].u_crps.dims == ("prediction_timedelta", "component")
    assert (names["across"] > 0).all()
