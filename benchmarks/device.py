"""What a member-step sends to the model's device, and how far its members are from the CPU's.

    python benchmarks/device.py

Bytes are counted on the tests' stand-in device, which has no hardware. On a machine with a GPU,
--device cuda compares its members with the CPU's.
"""

import argparse
import sys
import tempfile
import warnings
from contextlib import nullcontext
from pathlib import Path

from simulated import calibrated, fields, transformer

import sciuq
from sciuq.noise import Attention, Levy, Weights

GRID, CHANNELS, MEMBERS, STEPS = (32, 64), 4, 16, 2
SOURCES = Attention(4), Levy(5), Weights(0.03)


def main(real):
    present, moved = lambda: nullcontext(real), None
    if not real:
        sys.path.append(str(Path(__file__).parents[1] / "tests/device"))
        from stand_in import moved, present
    data = fields(16, GRID, CHANNELS).compute()
    model = transformer(GRID, CHANNELS, patch=2, width=64, depth=2, heads=4)
    state = data.isel(time=0).to_dataarray().nbytes
    print("| Noise | Generator | States sent a member-step | Greatest distance, in spreads |")
    print(f"{'|---' * 4}|")
    for source in SOURCES:
        with tempfile.TemporaryDirectory() as saved:
            calibrated(model, data, STEPS, noise=source).save(saved)
            for generator in ("philox", "sfc64"):
                on_cpu = forecast(sciuq.load(saved, model, generator=generator), data)
                with present() as device:
                    uq = sciuq.load(saved, model, generator=generator, device=device)
                    before = moved["up"] if moved else 0  # The model itself has gone by now.
                    there = forecast(uq, data)
                sent = f"{(moved['up'] - before) / state / MEMBERS / STEPS:.2f}" if moved else ""
                distance = max(
                    (abs(there[x] - on_cpu[x]) / on_cpu[f"{x}_spread"]).max() for x in data
                )
                print(f"| {source} | {generator} | {sent} | {distance:.1e} |", flush=True)


def forecast(uq, data):
    return uq.forecast(data, steps=STEPS, members=MEMBERS, coverage=0.9).compute()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    warnings.filterwarnings("ignore", "Too few cases|Some cases are out")
    main(parser.parse_args().device)
