title: Simulated Allen-Cahn, with a ResNet

data:
  source:
    factory: equations:reaction
    arguments: {samples: 1400}

model:
  factory: networks:ResNet
  arguments: {inputs: 2, outputs: 1, axes: 2, width: 16, depth: 3, size: 3}
  train: {samples: [0, 999], updates: 2500, batch_size: 16, weight_decay: 0.01}

channels: {inputs: [u], static: [log_d], step: 1, increments: true}

calibrate:
  samples: [1000, 1299]

forecast:
  samples: [1300, 1399]
  steps: 3
