# The era_interim recipe, with the model's four blocks distilled into one small diffusion kernel.
title: ERA-Interim, western Europe, 2009 and 2010, distilled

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

distill:
  period: [2000, 2006]

calibrate:
  period: [2007, 2008]

forecast:
  period: [2009, 2010]
  steps: 4
  members: 20
  coverage: 0.9
