title: Simulated standing waves, with a transformer

data:
  source:
    factory: equations:helmholtz
    arguments: {samples: 1400}

model:
  factory: sciuq.examples:GridTransformer
  arguments: {inputs: 2, outputs: 1, shape: [20, 20], patch: 4, width: 48, depth: 3}
  train: {samples: [0, 999], updates: 4000, batch_size: 16, weight_decay: 0.01}

channels: {inputs: [log_k, f], outputs: [u]}

calibrate:
  samples: [1000, 1299]

forecast:
  samples: [1300, 1399]
