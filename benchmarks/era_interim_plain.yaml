# A second model for benchmarks/reanalysis.py: larger patches, and AdamW at its default weight decay.
title: ERA-Interim, western Europe, 2009 and 2010

data:
  source: era_interim

model:
  factory: sciuq.examples:GridTransformer
  arguments: {inputs: 6, outputs: 3, shape: [11, 13], patch: 2}
  train: {period: [2000, 2006], weight_decay: 0.01}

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
