"""DIRECTOR's own claim: a smaller, better calibrated classifier. On scikit-learn's 8 × 8 digits.

    python benchmarks/digits.py

A small vision transformer learns the digits 0 to 7; 8 and 9 are out of distribution. The temperature is
fitted on a validation set, which the student does not see. Each seed has its own split.
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter
from scipy.optimize import minimize_scalar
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import nn

import sciuq

KNOWN, TRAIN, VALIDATION, MEMBERS, BINS = 8, 800, 200, 20, 15


class Classifier(nn.Module):
    def __init__(self, width=32, depth=4):
        super().__init__()
        layer = nn.TransformerEncoderLayer(
            width, 2, 2 * width, 0.1, batch_first=True, norm_first=True
        )
        self.embed, self.head = nn.Conv2d(1, width, 2, 2), nn.Linear(width, KNOWN)
        self.position = nn.Parameter(0.5 * torch.randn(16, width))
        self.encoder = nn.TransformerEncoder(layer, depth, nn.LayerNorm(width), False)

    def forward(self, x):
        return self.head(self.encoder(self.embed(x).flatten(2).mT + self.position).mean(1))


def trained(x, y, updates=1500):
    optimizer = torch.optim.AdamW((model := Classifier()).parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, updates)
    for rows in torch.randint(len(x), (updates, 32)):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def corrupted(x):
    """Three copies: with Gaussian noise, blurred, and with a tenth of the pixels inverted."""
    noisy = (x + 0.3 * torch.randn_like(x)).clamp(0, 1)
    blurred = torch.tensor(gaussian_filter(x.numpy(), 0.8, axes=(2, 3)))
    return torch.cat([noisy, blurred, torch.where(torch.rand_like(x) < 0.1, 1 - x, x)])


def scored(chances, labels):
    confidence, guess = chances.max(-1)
    right, bins = (guess == labels).float(), (confidence * BINS).long().clamp(max=BINS - 1)
    error = torch.bincount(bins, right - confidence).abs().sum() / len(labels)
    return (
        100 * right.mean().item(),
        100 * error.item(),
        F.nll_loss((chances + 1e-12).log(), labels).item(),
    )


@torch.no_grad()
def rows_of(seed):
    torch.manual_seed(seed)
    digits = load_digits()
    x, y = torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target)
    known = (y < KNOWN).nonzero()[:, 0]
    train, valid, test = known[torch.randperm(len(known))].tensor_split([TRAIN, TRAIN + VALIDATION])
    with torch.enable_grad():
        teacher = trained(x[train], y[train])
    student = sciuq.distill(
        sciuq.wrap(teacher), [(x[train], y[train])], loss=F.cross_entropy, seed=seed
    )
    logits = teacher(x[valid])
    heat = minimize_scalar(
        lambda t: F.cross_entropy(logits / t, y[valid]).item(), bounds=(0.2, 10)
    ).x
    methods = {
        "Teacher": lambda x: teacher(x).softmax(-1),
        "With temperature scaling": lambda x: (teacher(x) / heat).softmax(-1),
        "Student": lambda x: student.sample(x, members=MEMBERS).softmax(-1).mean(0),
    }
    damaged = corrupted(x[test])
    for label, predict in methods.items():
        clean, strange = predict(x[test]), predict(x[y >= KNOWN])
        entropy = torch.special.entr(torch.cat([clean, strange])).sum(-1)
        auroc = roc_auc_score(np.arange(len(entropy)) >= len(clean), entropy)
        yield label, (*scored(clean, y[test]), *scored(predict(damaged), y[test].repeat(3)), auroc)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    warnings.filterwarnings("ignore", "These members are raw")
    results = defaultdict(list)
    for seed in range(parser.parse_args().seeds):
        for label, figures in rows_of(seed):
            results[label].append(figures)
    print(
        "| | Accuracy, % | ECE, % | NLL | Corrupted: accuracy | ECE | NLL | OOD AUROC |\n"
        + "|---" * 8
        + "|"
    )
    for label, figures in results.items():
        cells = zip(np.mean(figures, 0), np.std(figures, 0), (1, 1, 2, 1, 1, 2, 3), strict=True)
        print(f"| {label} | {' | '.join(f'{a:.{n}f} ± {b:.{n}f}' for a, b, n in cells)} |")


if __name__ == "__main__":
    main()
