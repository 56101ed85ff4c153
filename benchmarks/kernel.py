"""The time of sampled attention over that of PyTorch's fused attention, on the CPU.

python benchmarks/kernel.py
"""

import argparse
import itertools
from functools import partial

import torch
import torch.nn.functional as F
from timing import medians

from sciuq.nn import stochastic_attention

HEADS, NUS = 8, (1, 4, 16)


def papers_route(q, k, v, nu=4):
    """arXiv:2604.19530: the whole softmax, multinomial counts, and their product with the values."""
    p = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1)
    picks = torch.multinomial(p.flatten(0, -2), nu, replacement=True).view(*p.shape[:-1], nu)
    return torch.zeros_like(p).scatter_add_(-1, picks, p.new_full(picks.shape, 1 / nu)) @ v


def inputs(tokens, width):
    """Views of one projection, as in a transformer."""
    return torch.randn(1, tokens, 3, HEADS, width).permute(2, 0, 3, 1, 4)


def ratios(tensors, seconds, *others, **options):
    attend = [partial(stochastic_attention, nu=nu, **options) for nu in NUS]
    jobs = [partial(F.scaled_dot_product_attention, **options), *attend, *others]
    fused, *times = medians([partial(job, *tensors) for job in jobs], seconds, fewest=3)
    return " | ".join(f"{taken / fused:.2f}" for taken in times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="spent on each row, at least")
    parser.add_argument("--tokens", type=int, nargs="+", default=[200, 1024, 4096])
    arguments = parser.parse_args()
    torch.manual_seed(0)
    nus = " | ".join(f"ν = {nu}" for nu in NUS)
    print(f"| Threads | Tokens | Width | {nus} | The paper's route, ν = 4 |\n{'|---' * 7}|")
    for threads, tokens, width in itertools.product((1, 2), arguments.tokens, (64, 128)):
        torch.set_num_threads(threads)
        row = ratios(inputs(tokens, width), arguments.seconds, papers_route)
        print(f"| {threads} | {tokens:,} | {width} | {row} |", flush=True)

    print(f"\n| Two threads, 1,024 tokens, width 64 | {nus} |\n{'|---' * 4}|")
    q, k, v = inputs(1024, 64)
    for label, tensors, options in (
        ("Causal", (q, k, v), {"is_causal": True}),
        ("A boolean mask", (q, k, v), {"attn_mask": torch.rand(1024, 1024) > 0.2}),
        ("A bias for each head", (q, k, v), {"attn_mask": torch.randn(1, HEADS, 1024, 1024)}),
        ("Grouped heads", (q, k[:, :2], v[:, :2]), {"enable_gqa": True}),
    ):
        print(f"| {label} | {ratios(tensors, arguments.seconds, **options)} |", flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        main()
