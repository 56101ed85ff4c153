title: Simulated sound waves, with an FNO

data:
  source:
    factory: equations:waves
    arguments: {samples: 1400}

model:
  factory: neuralop.models:FNO
  arguments: {n_modes: [32], in_channels: 3, out_channels: 2, hidden_channels: 24}
  train: {samples: [0, 999], updates: 3000, batch_size: 16, weight_decay: 0.01}

channels: {inputs: [u, v], static: [log_c], step: 1}

calibrate:
  samples: [1000, 1299]

forecast:
  samples: [1300, 1399]
  steps: 4
