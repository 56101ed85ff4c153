# A forecast a day, into one store. Each run forecasts the starts that the data has reached since the
# last one, after an online update of the bounds. The period may end beyond the data: run it from cron.
title: The daily cycle on ERA-Interim, from November 2010

data:
  source: era_interim

model:
  factory: sciuq.examples:GridTransformer
  arguments: {inputs: 6, outputs: 3, shape: [11, 13]}
  train: {period: [2000, 2006], updates: 4000, batch_size: 16}

channels:
  inputs: [z, t, msl]
  history: 2
  step: 24h
  increments: true

calibrate:
  period: [2007, 2008]

forecast:
  period: [2010-11-01, 2011-01-31]
  cycle: true
  steps: 4
  members: 20
