# The Wan decoder's convolutions at one of its widths.
dtype: bf16
params: {channels: 96}

inputs:
  x: {axes: NCTHW, shape: [1, channels, 1, 16, 32]}

layers:
  - {name: cube, op: conv3d, kernel_size: 3, padding: 1, causal: true}
  - {name: square, op: conv2d, kernel_size: 3, padding: 1}
  - {name: shortcut, op: conv3d, kernel_size: 1}
  - {name: end, op: conv3d, out_channels: 3, kernel_size: 3, padding: 1, causal: true}
