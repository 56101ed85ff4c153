# An FNO meets a mean flow that it never saw, is flagged, and learns from five solved runs. It needs no files.
title: Simulated Burgers flow with a mean flow, after five solved runs

data:
  source:
    factory: sciuq.examples:simulate_burgers
    arguments: {samples: 1100}

model:
  factory: neuralop.models:FNO
  arguments: {n_modes: [32], in_channels: 2, out_channels: 1, hidden_channels: 24}
  train: {samples: [0, 799], updates: 1500, weight_decay: 0.01}

channels:
  inputs: [u]
  static: [log_nu]
  step: 0.1

calibrate:
  samples: [800, 1099]

# Of these fifty runs, only the five that sciuq suggests have their truth read.
adapt:
  source:
    factory: sciuq.examples:simulate_burgers
    arguments: {samples: 50, drift: 0.3, seed: 1}
  suggest: 5

forecast:
  source:
    factory: sciuq.examples:simulate_burgers
    arguments: {samples: 200, drift: 0.3, seed: 2}
  steps: 5
