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

other_names:
  original:  # the single files of CompVis, Stability and Black Forest Labs, which ComfyUI uses
    'down_blocks.{b}': 'down.{b}'
    'mid_block.resnets.{r}': 'mid.block_{r + 1}'
    mid_block.attentions.0: mid.attn_1
    resnets: block
    downsamplers.0: downsample
    upsamplers.0: upsample
    conv_shortcut: nin_shortcut
    conv_norm_out: norm_out
    group_norm: norm
    to_q: q
    to_k: k
    to_v: v
    to_out.0: proj_out
  early_diffusers: {to_q: query, to_k: key, to_v: value, to_out.0: proj_attn}
