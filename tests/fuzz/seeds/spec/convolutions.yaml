inputs: {x: {axes: NCHW, shape: [1, 4, 9, 6]}}
parallel: {ranks: 2x3, chunk_dim: [H, -1], split: padded, pad_value: .nan}
layers:
  - {name: a, op: conv2d, kernel_size: (3, 2), dilation: 2, padding: same, padding_mode: [reflect, circular], groups: 2}
  - {name: b, op: conv_transpose2d, out_channels: 8, kernel_size: 3, stride: [2, 4], dilation: 2, output_padding: 1}
  - {op: max_pool2d, kernel_size: 3, stride: 2, padding: 1}
  - {op: upsample, scale_factor: 2, mode: bilinear}
  - {op: pad, padding: {H: [3, -1], W: 1}, padding_mode: replicate}
  - {op: depth_to_space, factor: {H: 2}, order: HC}
  - {name: g, op: group_norm, num_groups: 2}
  - {name: n, op: batch_norm}
  - {op: sub, value: [1, 2, 3, 4]}
  - mean
