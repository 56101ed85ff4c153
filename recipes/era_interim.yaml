# Eleven years of ERA-Interim over western Europe, one to four days ahead.
title: ERA-Interim, western Europe, 2009 and 2010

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
  period: [2009, 2010]
  steps: 4
  members: 20
  coverage: 0.9

report:
  thresholds: {t: 273.15, msl: [100000, 102500]}
  point: {latitude: 50, longitude: 0}
