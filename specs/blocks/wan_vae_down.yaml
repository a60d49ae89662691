# The blocks that only Wan's encoders share.
blocks:
  downsample:
    params: {time: false}
    layers:
      - {name: resample.1, op: conv2d, kernel_size: 3, stride: 2, padding: [[0, 1], [0, 1]]}
      - {op: halve_frames, if: time and T > 1}

  # The first frame stays; after it, every two become one.
  halve_frames:
    layers:
      - {name: first, op: slice, dim: T, stop: 1}
      - {name: time_conv, op: conv3d, from: input, kernel_size: [3, 1, 1], stride: [2, 1, 1]}
      - {op: concat, from: [first, time_conv], dim: T}
