# The module in denoiser.py.
name: denoiser
inputs:
  noisy: {axes: NCHW, shape: [2, 3, 21, 16]}
outputs:
  clean: {}
parallel: {chunk_dim: H}
layers:
  - {name: widen, op: conv2d, out_channels: 16, kernel_size: 3, padding: 1}
  - {name: norm, op: group_norm, num_groups: 4}
  - silu
  - {name: narrow, op: conv2d, out_channels: 3, kernel_size: 3, padding: 1}
  - {op: add, from: [narrow, noisy]}
