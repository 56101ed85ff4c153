# What `sciuq demo` runs. It needs no files and no network.
title: Demo on simulated data, a chaotic flow on the sphere

data:
  source:
    factory: sciuq.examples:simulate_sphere
    arguments: {days: 1700}

model:
  factory: sciuq.examples:GridTransformer
  arguments: {inputs: 2, outputs: 1, shape: [32, 64], patch: 4, depth: 2}
  train: {period: [2001-01-01, 2003-12-31], updates: 700, batch_size: 16}

channels:
  inputs: [psi]
  history: 2
  step: 24h
  increments: true

calibrate:
  period: [2004-01-01, 2004-09-30]

forecast:
  period: [2004-10-01, 2005-08-27]
  every: 5
  steps: 4
  members: 12

report:
  thresholds: {psi: [-50, 50]}
