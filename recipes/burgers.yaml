# An FNO is rolled out at a third of the viscosities that it has seen. It needs no files.
title: Simulated Burgers flow, at a lower viscosity than the calibration's

data:
  source:
    factory: sciuq.examples:simulate_burgers
    arguments: {samples: 1200}

model:
  factory: neuralop.models:FNO
  arguments: {n_modes: [32], in_channels: 2, out_channels: 1, hidden_channels: 24}
  train: {samples: [0, 799], updates: 3000, weight_decay: 0.01}

channels:
  inputs: [u]
  static: [log_nu]
  step: 0.1

calibrate:
  samples: [800, 1199]

forecast:
  source:
    factory: sciuq.examples:simulate_burgers
    arguments: {samples: 200, viscosity: [0.004, 0.008], seed: 1}
  steps: 5
