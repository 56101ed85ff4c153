"""sciuq beside UQNO and split conformal, on an FNO and NeuralOperator's Darcy files.

    python benchmarks/darcy.py

Of the training file's cases, 500 train the FNO and 300 are held out for all three methods. The
other 200, and the test file's 50, are scored. So are those 50 at twice the resolution.
"""

import copy
import time

import numpy as np
import torch
import xarray as xr
import yardsticks
from neuralop.data.transforms.data_processors import DefaultDataProcessor
from neuralop.data.transforms.normalizers import UnitGaussianNormalizer
from neuralop.losses.data_losses import LpLoss, PointwiseQuantileLoss
from neuralop.models import FNO, UQNO

import sciuq


def read(*names):
    files = [torch.load(yardsticks.DATA / "pde" / name, weights_only=True) for name in names]
    return tuple(torch.cat([file[key].float() for file in files])[:, None] for key in "xy")


def dataset(x, y):
    dims = ("sample", "x", "y")
    return xr.Dataset({"k": (dims, x[:, 0].numpy()), "u": (dims, y[:, 0].numpy())})


def epochs(model, x, y, loss, count):
    """Trains, and yields after each epoch."""
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, count)
    for _ in range(count):
        for rows in torch.randperm(len(x)).split(25):
            optimizer.zero_grad()
            loss(model(x[rows]), y[rows]).backward()
            optimizer.step()
        schedule.step()
        yield


def train_fno(x, y):
    normalizer = UnitGaussianNormalizer(dim=[0, 2, 3])
    normalizer.fit(y)
    model = FNO((8, 8), in_channels=1, out_channels=1, hidden_channels=24)
    list(epochs(model, x, normalizer.transform(y), LpLoss(d=2), 60))
    processor = DefaultDataProcessor(out_normalizer=normalizer)
    processor.eval()
    return model.eval(), processor


def conformal(scores, cases=None):
    """The quantile that gives 90% over points. UQNO's own, stricter one would only score worse."""
    return np.quantile(scores, 0.9 * (1 + 1 / (cases or len(scores))))


def uqno_width(model, x, errors):
    """As in neuraloperator's example, a copy of the model learns the quantile of its error.

    Two thirds of the cases train it. The rest scale it, and choose the epoch with the best score.
    """
    known, errors = errors.isfinite().numpy(), errors.nan_to_num()
    uqno, cut, size, best = UQNO(model).train(), 2 * len(x) // 3, errors.std(), (np.inf,)
    loss = PointwiseQuantileLoss(alpha=0.1)
    for _ in epochs(uqno.residual_model, x[:cut], errors[:cut] / size, loss, 60):
        width, miss = uqno(x[cut:])[1].detach().abs().numpy(), errors[cut:].abs().numpy()
        width, miss = width[known[cut:]], miss[known[cut:]]
        scale = conformal(miss / width, len(x) - cut)
        score = yardsticks.interval_score(-scale * width, scale * width, miss).mean()
        if score < best[0]:
            best = score, scale, copy.deepcopy(uqno.residual_model).eval()
    return lambda new: best[1] * best[2](new).detach().abs().numpy()


def compare(model, processor, held_out, tests):
    def bare(x):
        return processor.postprocess(model(x).detach(), {})[0]

    adapter = sciuq.adapters.NeuralOperator(["k"], ["u"], processor=processor)
    began = time.perf_counter()
    uq = sciuq.wrap(model, adapter).calibrate(dataset(*held_out))
    print(f"{uq}\ncalibrate took {time.perf_counter() - began:.0f} s")
    errors = held_out[1] - bare(held_out[0])
    constant, learn = conformal(errors.abs().numpy()), uqno_width(model, held_out[0], errors)
    for test in tests:
        ens = uq.predict(dataset(*test), coverage=0.9).compute()
        centre, truth, learnt = bare(test[0]).numpy(), test[1].numpy(), learn(test[0])
        print(
            f"\nOn {truth.shape[2:]} points, the FNO's relative error is "
            f"{np.linalg.norm(centre - truth) / np.linalg.norm(truth):.3f}, the members' spread/skill "
            f"{sciuq.verify(ens, dataset(*test)).u_spread_skill:.2f}, and "
            f"{ens.out_of_distribution.mean():.0%} of the cases are flagged."
        )
        bounds = {
            "UQNO": (centre - learnt, centre + learnt),
            "Split conformal": (centre - constant, centre + constant),
            "sciuq": (ens.u_lower.values[:, None], ens.u_upper.values[:, None]),
        }
        table(bounds, truth)


def table(bounds, truth):
    scores = {name: yardsticks.interval_score(*pair, truth).mean() for name, pair in bounds.items()}
    print("\n| 90% bounds | Coverage | Interval score | Over UQNO's |\n|---|---|---|---|")
    for name, (lower, upper) in bounds.items():
        covered = np.mean((lower <= truth) & (truth <= upper))
        print(
            f"| {name} | {covered:.1%} | {scores[name]:.4f} | {scores[name] / scores['UQNO']:.3f} |"
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    x, y = read("darcy_train_16.pt", "darcy_test_16.pt")
    tests = [(x[800:], y[800:]), read("darcy_test_32.pt")]
    compare(*train_fno(x[:500], y[:500]), (x[500:800], y[500:800]), tests)
