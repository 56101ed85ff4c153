"""The peer for rain: censored EMOS (Messner et al. 2014), fitted by its CRPS in millimetres.

    rain = max(μ + σ · logistic, 0) ^ power

It shares no code with sciuq. Fields are ``(day, point)``.
"""

import itertools

import numpy as np
import torch
from scipy.special import expit, logit

POWERS = (1, 2, 3, 4)
EXTRAS = ("seasons", "points")
"""An annual harmonic, and a shrunken intercept for each point, in μ and in log σ."""
FOLDS = 4

_EDGES = (1 - np.cos(np.linspace(0, np.pi, 17))) / 2
_LEVELS = torch.tensor((_EDGES[1:] + _EDGES[:-1]) / 2, dtype=torch.float32)[:, None, None]
_WEIGHTS = torch.tensor(np.diff(_EDGES), dtype=torch.float32)[:, None, None]


class CensoredEmos:
    """μ and log σ are linear in the same root of the forecast, and in how far that is below zero."""

    def __init__(self, forecast, truth, seasons, power, extras=()):
        self.power, self.extras = power, extras
        terms = self._terms(forecast, seasons)
        self.centre, self.size = terms.mean((0, 1)), terms.std((0, 1)).clip(1e-6)
        self.slopes = torch.zeros(2, terms.shape[-1], requires_grad=True)
        self.intercepts = torch.zeros(2, 1, 1, requires_grad=True)
        self.offsets = torch.zeros(2, 1, truth.shape[1], requires_grad="points" in extras)
        fitted = [x for x in (self.slopes, self.intercepts, self.offsets) if x.requires_grad]
        optimizer = torch.optim.LBFGS(
            fitted, max_iter=80, tolerance_change=1e-6, line_search_fn="strong_wolfe"
        )

        def loss():
            optimizer.zero_grad()
            value = self._crps(terms, truth) + 0.3 * self._offsets().square().mean()
            value.backward()
            return value

        optimizer.step(loss)

    def __str__(self):
        return " with ".join([f"power 1/{self.power}", *self.extras])

    @classmethod
    def best(cls, forecast, truth, seasons):
        """With the power and the extras that do best on held-out half-years, at every 4th point."""
        blocks = np.arange(len(truth)) * FOLDS // len(truth)
        data = forecast[:, ::4], truth[:, ::4], seasons

        def held_out(form):
            total = 0
            for fold in range(FOLDS):
                fitted = cls(*(x[blocks != fold] for x in data), *form)
                own_forecast, own_truth, own_seasons = (x[blocks == fold] for x in data)
                total += fitted._crps(fitted._terms(own_forecast, own_seasons), own_truth).item()
            return total

        subsets = [x for count in range(3) for x in itertools.combinations(EXTRAS, count)]
        return cls(forecast, truth, seasons, *min(itertools.product(POWERS, subsets), key=held_out))

    def quantiles(self, forecast, seasons, levels):
        location, scale = self._numpy(forecast, seasons)
        return np.maximum(location + scale * logit(levels)[:, None, None], 0) ** self.power

    def chance(self, forecast, seasons, threshold):
        """Of a reading at or above it. The gauges are read to 0.1 mm."""
        location, scale = self._numpy(forecast, seasons)
        return expit((location - (threshold - 0.05) ** (1 / self.power)) / scale)

    def _terms(self, forecast, seasons):
        terms = [np.maximum(sign * forecast, 0) ** (1 / self.power) for sign in (1, -1)]
        if "seasons" in self.extras:
            terms += list(seasons[:, 1:].T[..., None])
        return torch.tensor(np.stack(np.broadcast_arrays(*terms), -1), dtype=torch.float32)

    def _offsets(self):
        """Scaled so that the search moves them as fast as the coefficients that all points share."""
        return self.offsets * self.offsets.shape[-1] ** 0.5

    def _parameters(self, terms):
        linear = ((terms - self.centre) / self.size @ self.slopes.T).movedim(-1, 0)
        location, log_scale = linear + self.intercepts + self._offsets()
        unit = 5 ** (1 / self.power) / self.power  # about the size of σ
        return unit * location, unit * log_scale.clip(-6, 4).exp()

    def _numpy(self, forecast, seasons):
        return (x.detach().numpy() for x in self._parameters(self._terms(forecast, seasons)))

    def _crps(self, terms, truth):
        location, scale = self._parameters(terms)
        errors = (location + scale * _LEVELS.logit()).relu() ** self.power - torch.tensor(truth)
        return (2 * _WEIGHTS * ((errors > 0).float() - _LEVELS) * errors).sum(0).mean()
