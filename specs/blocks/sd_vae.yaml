# The blocks that the Stable Diffusion encoder and decoder share.
blocks:
  resnet:
    params: {out: C, groups: 32}
    layers:
      - {name: norm1, op: norm, groups: groups}
      - silu
      - {name: conv1, op: conv, out: out}
      - {name: norm2, op: norm, groups: groups}
      - silu
      - {name: conv2, op: conv}
      - {name: conv_shortcut, op: conv2d, from: input, out_channels: out, kernel_size: 1, if: C != out}
      - {op: add, from: [conv2, conv_shortcut]}

  self_attention:
    params: {groups: 32}
    layers:
      - {name: group_norm, op: norm, groups: groups}
      - {name: to_q, op: linear}
      - {name: to_k, op: linear, from: group_norm}
      - {name: to_v, op: linear, from: group_norm}
      - {op: attention, from: [to_q, to_k, to_v]}
      - {name: to_out.0, op: linear}
      - {op: add, from: [to_out.0, input]}

  conv:
    params: {out: C}
    layers:
      - {op: conv2d, out_channels: out, kernel_size: 3, padding: 1}

  norm:
    params: {groups: 32}
    layers:
      - {op: group_norm, num_groups: groups, eps: 1.0e-6}
