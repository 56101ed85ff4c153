# A GINO on meshes that differ from case to case is asked about new outlines. It needs the mesh extra.
title: Simulated heat flow, in plates with more lobes than the calibration's

data:
  source:
    factory: sciuq.examples:simulate_plates
    arguments: {samples: 800}

model:
  factory: neuralop.models:GINO
  arguments:
    in_channels: 2
    out_channels: 1
    gno_coord_dim: 2
    in_gno_radius: 0.1
    out_gno_radius: 0.13
    in_gno_pos_embed_type: nerf
    out_gno_pos_embed_type: nerf
    gno_embed_channels: 2
    in_gno_channel_mlp_hidden_layers: [16]
    out_gno_channel_mlp_hidden_layers: [32, 32]
    fno_in_channels: 2
    fno_n_modes: [8, 8]
    fno_hidden_channels: 16
    fno_n_layers: 3
    gno_use_open3d: false
    gno_use_torch_scatter: false
  train: {samples: [0, 499], updates: 2500, batch_size: 2, weight_decay: 0.01}

channels:
  inputs: [f, distance]
  outputs: [u]
  coords: [x, y]
  latent: [[0, 1, 12], [0, 1, 12]]

calibrate:
  samples: [500, 799]
  members: 4

forecast:
  source:
    factory: sciuq.examples:simulate_plates
    arguments: {samples: 60, lobes: [5, 7], seed: 1}
  members: 8
