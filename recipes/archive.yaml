# There is no model here: past forecasts on a grid are calibrated against stations with gaps.
# Both are simulated. For your own, give paths, as in `source: forecasts.zarr` and `source: gauges.csv`.
title: A simulated archive of temperature, calibrated at 40 stations

archive:
  source:
    factory: sciuq.examples:simulate_archive
    arguments: {days: 730, members: 8}

data:
  source:
    factory: sciuq.examples:simulate_observations
    arguments: {days: 730}

calibrate:
  period: 2001

forecast:
  period: 2002
  every: 2
  members: 16
  quantiles: [0.1, 0.5, 0.9]
  thresholds: {t2m: 273.15}
