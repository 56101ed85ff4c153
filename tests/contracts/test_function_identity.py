"""A function or an ONNX model has a fingerprint of its own, and the same one in every process."""

import copy
import dataclasses
import functools
import os
import pickle
import subprocess
import sys
import threading
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from graphs import saved, scaling_graph, session_of
from scipy import sparse
from scipy.interpolate import CubicSpline
from toys import Function, Mixer, seeded, weather

import sciuq
from sciuq.adapters import resolve_model
from sciuq.inference import fingerprint

X = np.ones((2, 3), np.float32)


def named(model):
    return fingerprint(resolve_model(model, None)[0])


def defined(source, **variables):
    """The ``f`` of a module with this source."""
    exec(source, variables)
    return variables["f"]


def closure(held, use=lambda held, x: held * x):
    return lambda x: use(held, x)


def module_with(**members):
    module = types.ModuleType("settings")
    vars(module).update(members)
    return module


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float

    def __call__(self, x):
        return self.gain * x


class Solver:
    """It counts its calls, keeps a cache and holds a lock, and can be fitted again."""

    def __init__(self, gain):
        self.fit(gain)
        self.calls, self.cache, self.lock = 0, {}, threading.Lock()

    def fit(self, gain):
        self.weights = np.full(3, gain)

    @functools.cached_property
    def squared(self):
        return self.weights**2

    def predict(self, x):
        self.calls += 1
        self.weights = self.weights.copy()
        self.cache[x.shape] = x
        return self.squared * x

    def __call__(self, x):
        return self.predict(x)


def counting(state, x):
    state["calls"] += 1
    return state["gain"] * x


COUNTING = """
def f(x):
    global calls
    calls += 1
    log.append(x)
    state["calls"] += 1
    f.last = x
    return state["gain"] * x
"""

MAKERS = {
    "constant": lambda n: defined(f"f = lambda x: {n} * x"),
    "operator": lambda n: defined(f"f = lambda x: x {'+-'[n - 1]} 1"),
    "text": lambda n: defined(f"f = lambda x: np.pad(x, 1, {['wrap', 'edge'][n - 1]!r})", np=np),
    "global": lambda n: defined("f = lambda x: w * x", w=np.full(3, n)),
    "helper's global": lambda n: defined("g = lambda: w\nf = lambda x: g() * x", w=n),
    "own module": lambda n: defined("f = lambda x: own.w * x", own=module_with(w=n)),
    "default": lambda n: lambda x, gain=n: gain * x,
    "keyword": lambda n: lambda x, *, gain=n: gain * x,
    "closure": lambda n: closure(np.full(3, n)),
    "shape": lambda n: closure(np.ones([(3,), (1, 3)][n - 1])),
    "one entry": lambda n: closure(np.r_[np.zeros(5000), n, np.zeros(5000)], lambda w, x: x),
    "deep": lambda n: closure([{"a": [({"b": [[[[n]]]]},)]}], lambda w, x: x),
    "set": lambda n: closure({"a", "b", "c", str(n)}, lambda w, x: x),
    "ufunc": lambda n: [np.sin, np.cos][n - 1],
    "library function": lambda n: [np.sort, np.flip][n - 1],
    "vectorized": lambda n: np.vectorize(lambda x: n * x, "f"),
    "partial": lambda n: functools.partial(np.multiply, n),
    "sparse": lambda n: closure(n * sparse.eye_array(2, format="csr"), lambda w, x: w @ x),
    "dataset": lambda n: closure(weather(3, n), lambda w, x: w.sel(time="2001-01-02").a.values),
    "odds and ends": lambda n: closure(
        [Path(str(n)), np.empty(0), np.array(1, "M8[D]")], lambda w, x: x
    ),
    "spline": lambda n: CubicSpline([0, 1, 2], [0, n, 0]),
    "module": lambda n: closure(seeded(torch.nn.Linear(3, 3), n), lambda w, x: x),
    "slots": Slotted,
    "object": Solver,
    "method": lambda n: Solver(n).predict,
    "object in a closure": lambda n: defined("f = lambda x: own.predict(x)", own=Solver(n)),
    "class attribute": lambda n: type("Own", (), {"w": n, "__call__": lambda own, x: own.w * x})(),
    "counters": lambda n: defined(COUNTING, calls=0, log=[], state={"calls": 0, "gain": n}),
    "buffer": lambda n: defined("f = lambda x: np.add(x, n, out=y)", np=np, n=n, y=0 * X),
    "partial's counter": lambda n: functools.partial(counting, {"calls": 0, "gain": n}),
}


def jax_makers():
    jax = pytest.importorskip("jax", reason="needs jax")
    jnp = jax.numpy
    return {
        "jit": lambda n: jax.jit(closure(jnp.full(3, n), lambda w, x: jax.nn.relu(w * x))),
        "tree": lambda n: functools.partial(
            jax.jit(lambda p, x: p["w"] * x), {"w": jnp.full(3, n)}
        ),
        "vmap": lambda n: jax.vmap(jnp.cumsum, in_axes=n - 1),
        "key": lambda n: closure(jax.random.key(n), lambda key, x: x),
        "activation": lambda n: closure([jnp.tanh, jax.nn.relu][n - 1], lambda f, x: f(x)),
    }


def check_fingerprints(make):
    function = make(1)
    before = named(function)
    function(X)
    assert named(function) == named(make(1)) == before != named(make(2))


@pytest.mark.parametrize("kind", MAKERS)
def test_it_follows_what_a_function_reads_and_not_what_it_writes(kind):
    check_fingerprints(MAKERS[kind])


def test_and_so_with_jax():
    for make in jax_makers().values():
        check_fingerprints(make)


def test_comments_and_names_do_not_count():
    one = defined("def f(x):\n    return 2 * x")
    other = defined('def g(y):\n    """Doubles."""\n    # So:\n    return 2 * y\nf = g')
    assert named(one) == named(other)


def all_fingerprints():
    makers = MAKERS | jax_makers()
    makers["onnx"] = lambda n: session_of(scaling_graph({"x": (2, 3)}, seed=n))
    return [f"{kind}: {named(make(1))}" for kind, make in makers.items()]


@pytest.mark.slow
def test_another_process_gives_the_same():
    here, folder = all_fingerprints(), Path(__file__).parent
    script = f"import sys; sys.path += {[str(folder), str(folder.parent)]}\n"
    script += f"from {Path(__file__).stem} import *; print(*all_fingerprints(), sep='\\n')"
    own = os.environ | {"PYTHONHASHSEED": "1"}
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=own, text=True).splitlines()
        == here
    )


def test_a_modules_fingerprint_is_that_of_earlier_releases():
    assert named(Mixer(2, 2)) == "62078cc68ff9a241cb16ba81ae092f92"


def test_weights_changed_before_compute_are_refused(data):
    weights = np.ones(4)
    function = defined("f = lambda x: w * x", w=weights)
    with pytest.warns(UserWarning, match="raw"):
        ens = sciuq.wrap(function, sciuq.Channels(["a"], step="1D")).forecast(data, steps=1)
    weights[1] = 2
    with pytest.raises(ValueError, match="its weights differ"):
        ens.compute()


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    "held", [lambda s: s, closure, Function], ids=["bare", "closure", "module"]
)
def test_an_onnx_model_is_known_by_its_weights_and_not_by_its_folder(external, held, tmp_path):
    def of(folder, seed):
        graph = scaling_graph({"x": (2, 3)}, seed=seed)
        return named(held(session_of(saved(graph, tmp_path / folder / "model.onnx", external))))

    assert of("here", 0) == of("there", 0) != of("other", 1)


def test_a_session_keeps_its_name_when_its_file_is_replaced_and_no_worker_opens_that(tmp_path):
    path = tmp_path / "model.onnx"
    session = session_of(saved(scaling_graph({"x": (2, 3)}), path))
    before, packed = named(session), pickle.dumps(session)
    assert copy.deepcopy(session) is session
    replacement = session_of(saved(scaling_graph({"x": (2, 3)}, seed=1), path))
    assert named(replacement) != named(session) == before
    del session
    with pytest.raises(ValueError, match="have changed since its session was wrapped"):
        pickle.loads(packed)
    orphan = session_of(str(path))
    path.unlink()
    with pytest.raises(FileNotFoundError, match=r"model\.onnx is not there"):
        sciuq.wrap(orphan)


def test_a_calibration_from_before_sessions_counted_still_loads(tmp_path):
    class Holder(torch.nn.Module):
        def __init__(self, seed):
            super().__init__()
            self.session = session_of(scaling_graph({"x": ("case", 3)}, seed=seed))
            self.eval()

        def forward(self, x):
            return torch.from_numpy(self.session.run(None, {"x": x.numpy()})[0])

    x, y = torch.from_numpy(np.random.default_rng(0).random((2, 20, 3), np.float32))
    with mock.patch("sciuq.inference.identity._other_weights", return_value=()):
        uq = sciuq.wrap(Holder(0), noise=sciuq.noise.Initial(0.1))
        uq.calibrate([(x, y)], members=2).save(tmp_path)
    assert sciuq.load(tmp_path, Holder(0)).sample(x, members=2).shape == (2, 20, 3)
    with pytest.raises(ValueError, match="computes something else"):
        sciuq.load(tmp_path, Holder(1))
