# A model with Lévy attention fills in raw, gappy station reports. One pass gives each prediction's
# spread, which ranks them by trust.
title: Temperature at four Colorado airports, November and December 2017

data:
  source:
    factory: sciuq.examples:station_cases
    arguments:
      path: &reports ${SCIUQ_TEST_DATA}/stations/jan-17-co-asos.txt.xz
      period: [2017-01-01, 2017-08-31]
      samples: 16000

model:
  factory: sciuq.examples:StationModel
  arguments: {stations: 4}
  train: {samples: [0, 15999], updates: 1500, batch_size: 16, weight_decay: 0.01}

channels:
  inputs: [reported]
  static: [given, hour, station]
  outputs: [temperature]
  mean: {}  # The model scales its own inputs.

calibrate:
  source:
    factory: sciuq.examples:station_cases
    arguments: {path: *reports, period: [2017-09-01, 2017-10-31], samples: 600, seed: 1}
  members: 2

forecast:
  source:
    factory: sciuq.examples:station_cases
    arguments: {path: *reports, period: [2017-11-01, 2017-12-31], samples: 600, seed: 2}
  members: 0
