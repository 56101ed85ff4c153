# A run on a climate model's calendar: twelve months of 30 days, so February 30 is a date. The flow is
# simulated. For CMIP6 files, name them in `source`: their calendar is kept, and their aliases matched.
title: A simulated flow on a 360-day calendar, ten days ahead

data:
  source:
    factory: sciuq.examples:simulate_sphere
    arguments: {days: 1800, calendar: 360_day}

model:
  factory: sciuq.examples:GridTransformer
  arguments: {inputs: 2, outputs: 1, shape: [32, 64], patch: 4, depth: 2}
  train: {period: [2001-01-01, 2003-02-30], updates: 700, batch_size: 16}

channels:
  inputs: [psi]
  history: 2
  step: 24h
  increments: true

calibrate:
  period: [2003-03-01, 2004-02-30]
  members: 4

forecast:
  period: [2004-03-01, 2005-12-30]
  every: 15
  steps: 10
  members: 12
