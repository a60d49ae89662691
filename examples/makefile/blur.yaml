# One 3 x 3 filter over a small picture.
name: blur
inputs:
  image: {axes: NCHW, shape: [1, 1, 5, 7]}
outputs:
  blurred: {}
layers:
  - {name: filter, op: conv2d, kernel_size: 3, padding: 1, bias: false}
