dtype: f16
inputs:
  x: {axes: NCHW, shape: [1, 1, 4, 4]}
layers:
  - {name: conv, op: conv2d, kernel_size: [1, 3], bias: false}
other_names:
  original: {conv: filter.0}
