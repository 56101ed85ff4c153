# One winter of global ERA5: sea-level pressure and 850 hPa vorticity, 6 to 48 hours ahead.
# It trains a small model first. For a model of your own, see era5_own_model.yaml.
title: ERA5, global at 2.5°, winter 2025 to 2026

data:
  source: era5_global  # a catalog name; paths and globs start from this file's folder

model:
  factory: sciuq.examples:GridTransformer
  arguments: {inputs: 4, outputs: 2, shape: [73, 144], patch: 6, width: 96, depth: 3}
  train: {period: [2025-12-01, 2026-01-24], updates: 1500, batch_size: 8}

channels:
  inputs: [msl, vo]
  history: 2
  step: 6h
  increments: true

calibrate:
  period: [2026-01-25, 2026-02-11T06:00]

forecast:
  period: [2026-02-11T12:00, 2026-02-28]
  steps: 8
  members: 20
  coverage: 0.9
