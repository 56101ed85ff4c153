# An FNO that has seen one hole is asked about three. It needs no files.
title: Simulated Darcy flow, calibrated on one hole and predicted with three

data:
  source:
    factory: sciuq.examples:simulate_darcy
    arguments: {samples: 1600}

model:
  factory: neuralop.models:FNO
  arguments: {n_modes: [12, 12], in_channels: 2, out_channels: 1, hidden_channels: 20}
  train: {samples: [0, 999], updates: 2000, batch_size: 16, weight_decay: 0.01}

channels:
  inputs: [log_k, mask]
  outputs: [u]

calibrate:
  samples: [1000, 1599]

forecast:
  source:
    factory: sciuq.examples:simulate_darcy
    arguments: {samples: 200, holes: 3, seed: 1}
