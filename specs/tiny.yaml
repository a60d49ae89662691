# A small example: a halo, statistics across ranks, and a one-sided halo under a stride.
name: tiny
dtype: bf16
params: {batch: 1, height: 480}

inputs:
  x: {axes: NCTHW, shape: [batch, 16, 5, height / 8, 104]}

parallel: {ranks: 4, chunk_dim: H}

layers:
  - {name: conv1, op: conv3d, out_channels: 64, kernel_size: 3, padding: 1, causal: true}
  - {name: norm1, op: group_norm, num_groups: 32}
  - silu
  - {name: down, op: conv2d, kernel_size: 3, stride: 2, padding: [[0, 1], [0, 1]]}
