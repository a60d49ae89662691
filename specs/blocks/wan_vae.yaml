# The blocks that Wan's encoders and decoders share.
blocks:
  resnet:
    params: {out: C}
    layers:
      - {name: norm1, op: norm}
      - silu
      - {name: conv1, op: causal_conv, out: out}
      - {name: norm2, op: norm}
      - silu
      - {name: conv2, op: causal_conv}
      - {name: conv_shortcut, op: conv3d, from: input, out_channels: out, kernel_size: 1, if: C != out}
      - {op: add, from: [conv2, conv_shortcut]}

  frame_attention:
    layers:
      - {name: norm, op: norm}
      - {name: to_qkv, op: conv2d, out_channels: 3 * C, kernel_size: 1}
      - {op: split, dim: C, into: [q, k, v]}
      - {op: attention, from: [q, k, v], over: [H, W]}
      - {name: proj, op: conv2d, kernel_size: 1}
      - {op: add, from: [proj, input]}

  causal_conv:
    params: {out: C}
    layers:
      - {op: conv3d, out_channels: out, kernel_size: 3, padding: 1, causal: true}

  norm:
    layers:
      - {op: rms_norm, eps: 1.0e-24, weight_name: gamma}

  # Every frame but the first becomes two.
  double_frames:
    layers:
      - {name: first, op: slice, dim: T, stop: 1}
      - {op: slice, from: input, dim: T, start: 1}
      - {name: time_conv, op: conv3d, out_channels: 2 * C, kernel_size: [3, 1, 1], causal: true}
      - {name: rest, op: depth_to_space, factor: {T: 2}, order: TC}
      - {op: concat, from: [first, rest], dim: T}

other_names:
  original:  # Wan's own files, which ComfyUI uses
    quant_conv: conv1
    post_quant_conv: conv2
    conv_in: conv1
    'mid_block.resnets.{r}': 'middle.{2 * r}'
    mid_block.attentions.0: middle.1
    norm1: residual.0
    conv1: residual.2
    norm2: residual.3
    conv2: residual.6
    conv_shortcut: shortcut
    norm_out: head.0
    conv_out: head.2
