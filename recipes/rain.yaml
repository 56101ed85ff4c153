# Rain is mostly zero and has a heavy tail. Nothing here says so: the calibration finds it out.
# The data is simulated, so it needs no files.
title: Simulated daily rain, three days ahead

data:
  source:
    factory: sciuq.examples:simulate_rain
    arguments: {days: 4017}

model:
  factory: sciuq.examples:GridTransformer
  arguments: {inputs: 2, outputs: 2, shape: [12, 16], patch: 2, width: 48, depth: 2}
  train: {period: [2001, 2008], updates: 2000, batch_size: 16}

channels:
  inputs: [rain, humidity]
  step: 24h
  transforms: {rain: log1p}

calibrate:
  period: [2009, 2010]

forecast:
  period: 2011
  every: 2
  steps: 3
  members: 20
  quantiles: [0.1, 0.5, 0.9, 0.98]
  thresholds: {rain: [0.1, 10]}
