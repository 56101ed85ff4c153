# Your ERA5 downloads, and your own checkpoint. Copy this file beside them, and edit it:
#
#   sciuq inspect era5
#   sciuq run era5_own_model.yaml --dry-run
#   sciuq run era5_own_model.yaml
title: My model on ERA5

data:
  source: era5  # a folder or a glob of netCDF, GRIB, zips or Zarr; or a catalog name

model:
  factory: my_model:Model  # the class Model in my_model.py, or in an installed package
  arguments: {}
  weights: checkpoint.pt

# How the model was trained. Its channels run by time, oldest first, and then by variable.
channels:
  inputs: [z500, t850, msl]
  history: 2
  step: 6h
  increments: false  # true if it predicts the change from the last state
  units: {z500: m2 s-2, t850: K, msl: Pa}
  mean: {z500: 54000, t850: 275, msl: 101000}
  std: {z500: 3300, t850: 16, msl: 1300}
  grid:  # in its axis order
    latitude: {first: 90, last: -90, size: 121}
    longitude: {first: 0, last: 358.5, size: 240}

calibrate:
  period: 2019  # which the model was not trained on

forecast:
  period: 2020-01
  every: 4
  steps: 12
  members: 16

report:
  thresholds: {t850: 273.15}
  point: {latitude: 51.5, longitude: 0}
