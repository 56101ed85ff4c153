# Microsoft's Aurora on ERA5 at 0.25°. It needs the aurora extra, a GPU, and the checkpoint from the
# Hugging Face repository microsoft/aurora:
#
#   sciuq run era5_aurora --set data.source=era5 --set model.weights=aurora-0.25-pretrained.ckpt --device cuda
#
# The files hold 2t, 10u, 10v and msl; z, u, v, t and q on these levels; and the static lsm, slt and z.
# sciuq reads the variables, the step and the scaling from the model.
title: Aurora on ERA5

data:
  source: era5
  select:
    level: [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]

model:
  factory: aurora:AuroraPretrained
  weights: aurora-0.25-pretrained.ckpt

calibrate:
  period: 2022
  members: 4

forecast:
  period: 2023-01
  every: 8
  steps: 8
  members: 8
  variables: [2t, msl, z]

report:
  thresholds: {2t: 273.15}
