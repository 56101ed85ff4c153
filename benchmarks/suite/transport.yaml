title: Simulated transport, with a U-Net

data:
  source:
    factory: equations:transport
    arguments: {samples: 1400}

model:
  factory: networks:UNet
  arguments: {inputs: 3, outputs: 1, width: 16}
  train: {samples: [0, 999], updates: 2500, batch_size: 16, weight_decay: 0.01}

channels: {inputs: [u], static: [a, b], step: 1, increments: true}

calibrate:
  samples: [1000, 1299]

forecast:
  samples: [1300, 1399]
  steps: 3
