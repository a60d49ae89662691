# The blocks that the HunyuanVideo encoder and decoder share. They use the spec's param `groups`.
blocks:
  self_attention:
    layers:
      - {name: group_norm, op: norm}
      - {name: to_q, op: linear}
      - {name: to_k, op: linear, from: group_norm}
      - {name: to_v, op: linear, from: group_norm}
      - {op: attention, from: [to_q, to_k, to_v], causal: T}
      - {name: to_out.0, op: linear}
      - {op: add, from: [to_out.0, input]}

  resnet:
    params: {out: C}
    layers:
      - {name: norm1, op: norm}
      - silu
      - {name: conv1, op: conv, out: out}
      - {name: norm2, op: norm}
      - silu
      - {name: conv2, op: conv}
      - {name: conv_shortcut.conv, op: conv3d, from: input, out_channels: out, kernel_size: 1, if: C != out}
      - {op: add, from: [conv2, conv_shortcut.conv]}

  conv:
    params: {out: C, stride: 1}
    layers:
      - {name: conv, op: conv3d, out_channels: out, kernel_size: 3, stride: stride, padding: 1, causal: true,
         padding_mode: replicate}

  norm:
    layers:
      - {op: group_norm, num_groups: groups, eps: 1.0e-6}
