"""Five simulated equations, beside the three in ``sciuq.examples``. All but the last are periodic."""

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.fft import fft2, ifft2, irfft, rfft
from scipy.sparse.linalg import spsolve


def _fields(rng, samples, shape, length):
    """Periodic, with no mean, a variance of 1, and a Gaussian correlation of this length."""
    axes = tuple(range(1, 1 + len(shape)))
    squares = sum(k**2 for k in np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape)))
    sizes = np.exp(-((np.pi * length) ** 2) * squares) * (squares > 0)
    sizes /= np.sqrt(np.mean(sizes**2))
    noise = np.fft.fftn(rng.normal(size=(samples, *shape)), axes=axes)
    return np.fft.ifftn(sizes * noise, axes=axes).real


def _log_uniform(rng, samples, limits):
    return rng.uniform(*np.log(limits), samples)


def _rollout(state, tendency, linear, step, steps, substeps):
    """``∂s/∂t = linear · s + tendency(s)``, by Runge-Kutta steps with an integrating factor."""
    dt, states = step / substeps, [state]
    half = np.exp(linear * dt / 2)
    for _ in range(steps):
        for _ in range(substeps):
            a = dt * tendency(state)
            b = dt * tendency(half * (state + a / 2))
            c = dt * tendency(half * state + b / 2)
            d = dt * tendency(half * (half * state + c))
            state = half * (half * (state + a / 6) + (b + c) / 3) + d / 6
        states.append(state)
    return np.stack(states, 1)


def _dataset(space, states, static):
    """States are ``(sample, time, *space)``. The others have no time, and may have no space."""
    variables = {name: (("sample", "time", *space), x) for name, x in states.items()}
    variables |= {name: (("sample", *space)[: x.ndim], x) for name, x in static.items()}
    data = xr.Dataset(variables).astype(np.float32)
    coords = {
        dim: np.arange(size) / (size if dim in space else 1) for dim, size in data.sizes.items()
    }
    return data.assign_coords(coords | {"sample": np.arange(data.sizes["sample"])})


def reaction(samples, *, diffusivity=(1e-3, 2e-3), length=0.12, amplitude=0.4, offset=0.0, seed=0):
    """Allen-Cahn, ``∂u/∂t = D ∇²u + u − u³``."""
    rng, size = np.random.default_rng(seed), 20
    u = offset + amplitude * _fields(rng, samples, (size, size), length)
    log_d = _log_uniform(rng, samples, diffusivity)
    k = 2 * np.pi * np.fft.fftfreq(size, 1 / size)
    linear = 1 - np.exp(log_d)[:, None, None] * (k[:, None] ** 2 + k**2)
    waves = _rollout(fft2(u), lambda s: -fft2(ifft2(s).real ** 3), linear, 0.6, 3, 24)
    return _dataset(("x", "y"), {"u": ifft2(waves).real}, {"log_d": log_d})


def waves(samples, *, contrast=0.2, medium=0.12, speed=1.0, length=0.06, amplitude=1.0, seed=0):
    """Sound in an uneven medium: ``∂u/∂t = −c² ∂v/∂x`` and ``∂v/∂t = −∂u/∂x``."""
    rng, size = np.random.default_rng(seed), 64
    log_c = np.log(speed) + contrast * _fields(rng, samples, (size,), medium)
    state = amplitude * np.stack([_fields(rng, samples, (size,), length) for _ in "uv"], 1)
    factors = np.stack([np.exp(2 * log_c), np.ones_like(log_c)], 1)
    slope = 2j * np.pi * np.arange(size // 2 + 1)

    def tendency(state):
        return -factors * irfft(slope * rfft(state[:, ::-1]))

    states = _rollout(state, tendency, 0, 0.05, 4, 48)
    return _dataset(("x",), {"u": states[:, :, 0], "v": states[:, :, 1]}, {"log_c": log_c})


def chaos(samples, *, domain=(30, 36), drift=0.0, amplitude=1.0, noise=0.0, seed=0):
    """Kuramoto-Sivashinsky, ``∂u/∂t + u ∂u/∂x + ∂²u/∂x² + ∂⁴u/∂x⁴ = 0``, from its attractor."""
    rng, size = np.random.default_rng(seed), 64
    log_l = _log_uniform(rng, samples, domain)
    k = 2 * np.pi * np.arange(size + 1) / np.exp(log_l)[:, None]
    slope = -0.5j * k * (np.arange(size + 1) < size / 2)

    def rollout(u, step, steps):
        """At twice the resolution, so that no square aliases."""
        waves = _rollout(
            rfft(u), lambda s: slope * rfft(irfft(s) ** 2), k**2 - k**4, step, steps, 20 * step
        )
        return irfft(waves)

    start = rollout(_fields(rng, samples, (2 * size,), 0.05), 50, 1)[:, -1]
    start = drift + amplitude * start + noise * _fields(rng, samples, (2 * size,), 0.02)
    return _dataset(("x",), {"u": rollout(start, 2, 4)[..., ::2]}, {"log_l": log_l})


def transport(samples, *, speed=1.0, eddies=0.2, drift=0.0, length=0.12, offset=0.0, seed=0):
    """A tracer in a steady flow without divergence, ``∂u/∂t + a ∂u/∂x + b ∂u/∂y = D ∇²u``."""
    rng, size = np.random.default_rng(seed), 24
    u = offset + _fields(rng, samples, (size, size), length)
    stream = fft2(speed * eddies * _fields(rng, samples, (size, size), eddies))
    ky = 2j * np.pi * np.fft.fftfreq(size, 1 / size)
    kx = ky[:, None]
    a, b = drift + ifft2(ky * stream).real, -ifft2(kx * stream).real

    def tendency(waves):
        return -fft2(a * ifft2(kx * waves).real + b * ifft2(ky * waves).real)

    waves = _rollout(fft2(u), tendency, 0.005 * (kx**2 + ky**2).real, 0.03, 3, 8)
    return _dataset(("x", "y"), {"u": ifft2(waves).real}, {"a": a, "b": b})


def helmholtz(samples, *, wavenumber=7.0, contrast=0.1, sources=1, width=0.08, margin=0.3, seed=0):
    """Damped standing waves, ``−∇²u − (1 + 0.5i) k² u = 100 f``, with ``u = 0`` round a square."""
    rng, size = np.random.default_rng(seed), 20
    log_k = np.log(wavenumber) + contrast * _fields(rng, samples, (size, size), 0.15)
    x = np.arange(1, size + 1) / (size + 1)
    cx, cy = rng.uniform(margin, 1 - margin, (2, sources, samples, 1, 1))
    f = np.exp(-((x[:, None] - cx) ** 2 + (x - cy) ** 2) / (2 * width**2)).sum(0)
    second = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (size, size)) * (size + 1) ** 2
    laplacian = sparse.kronsum(second, second).tocsc()
    u = [
        spsolve(laplacian - sparse.diags((1 + 0.5j) * np.exp(2 * k.ravel())), 100 * source.ravel())
        for k, source in zip(log_k, f, strict=True)
    ]
    return _dataset(("x", "y"), {}, {"log_k": log_k, "f": f, "u": np.real(u).reshape(f.shape)})
