title: Simulated Kuramoto-Sivashinsky, with a ResNet

data:
  source:
    factory: equations:chaos
    arguments: {samples: 1400}

model:
  factory: networks:ResNet
  arguments: {inputs: 2, outputs: 1, axes: 1, width: 32, depth: 4, size: 5}
  train: {samples: [0, 999], updates: 4000, batch_size: 16, weight_decay: 0.01}

channels: {inputs: [u], static: [log_l], step: 1, increments: true}

calibrate:
  samples: [1000, 1299]

forecast:
  samples: [1300, 1399]
  steps: 4
