# Wan 2.2 (TI2V-5B) video VAE decoder. Weight names are those of diffusers' AutoencoderKLWan.
name: wan22_vae_decoder
dtype: bf16
params: {frames: 121, height: 704, width: 1280, dim: 256, z_dim: 48}

inputs:
  latent: {axes: NCTHW, shape: [1, z_dim, (frames + 3) / 4, height / 16, width / 16]}
outputs:
  video: {}

parallel: {ranks: 4, chunk_dim: H}
stream: {axis: T, first: 1, step: 1}

layers:
  - {name: post_quant_conv, op: conv3d, kernel_size: 1}
  - {name: decoder, op: decoder}
  - {op: depth_to_space, factor: {H: 2, W: 2}, order: CWH}
  - {op: clamp, min: -1, max: 1}

include: blocks/wan_vae.yaml

blocks:
  decoder:
    layers:
      - {name: conv_in, op: causal_conv, out: 4 * dim}
      - {name: mid_block.resnets.0, op: resnet}
      - {name: mid_block.attentions.0, op: frame_attention}
      - {name: mid_block.resnets.1, op: resnet}
      - {name: up_blocks.0, op: up_block, time: true}
      - {name: up_blocks.1, op: up_block, time: true}
      - {name: up_blocks.2, op: up_block, out: 2 * dim}
      - {name: up_blocks.3.resnets, op: resnet, out: dim, repeat: 3}
      - {name: norm_out, op: norm}
      - silu
      - {name: conv_out, op: causal_conv, out: 12}

  up_block:
    params: {out: C, time: false}
    layers:
      - {name: resnets, op: resnet, out: out, repeat: 3}
      - {name: upsampler, op: double_frames, if: time and T > 1}
      - {op: upsample, scale_factor: 2, over: [H, W]}
      - {name: upsampler.resample.1, op: conv2d, kernel_size: 3, padding: 1}
      - {name: avg_shortcut, op: duplicate_up, from: input, out: out, time: time}
      - {op: add, from: [upsampler.resample.1, avg_shortcut]}

  # DupUp3D for the two cases that this model has: out = C, and out = C / 2 without time.
  duplicate_up:
    params: {out: C, time: false, halve: out != C}
    layers:
      - {op: depth_to_space, factor: {H: 2}, if: halve}
      - {op: upsample, scale_factor: 2, over: [H], if: not halve}
      - {op: upsample, scale_factor: 2, over: [W]}
      - {op: upsample, scale_factor: 2, over: [T], if: time}
      - {op: slice, dim: T, start: 1, if: time}
