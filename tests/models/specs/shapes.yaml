# Weights that are repacked (first, last), read as they are stored (norm), and cut (wide).
dtype: bf16
params: {height: 6, cut: true}

inputs:
  x: {axes: NCTH, shape: [1, 8, 4, height]}

parallel: {ranks: 2, chunk_dim: H}
stream: {axis: T, first: 1, step: 1}

layers:
  - {name: first, op: conv2d, out_channels: 16, kernel_size: 3, padding: 1, causal: true}
  - {name: norm, op: layer_norm}
  - {name: wide, op: linear, out_features: 32, parallel: column, multiple_of: 16, if: cut}
  - {name: wide, op: linear, out_features: 32, if: not cut}
  - {name: last, op: conv2d, out_channels: 8, kernel_size: 3, padding: 1, causal: true}
