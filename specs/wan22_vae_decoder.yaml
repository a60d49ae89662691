# Wan 2.2 (TI2V-5B) video VAE decoder. Weight names are those of diffusers' AutoencoderKLWan.
name: wan22_vae_decoder
dtype: bf16
params:
  batch: 1
  frames: 121
  height: 704
  width: 1280
  dim: 256
  channels: [dim, 2 * dim, 4 * dim, 4 * dim]  # of each level, from the video's down
  depth: 2  # num_res_blocks
  video_channels: 3
  z_dim: 48

inputs:
  latent: {axes: NCTHW, shape: [batch, z_dim, (frames + 3) / 4, height / 16, width / 16]}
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

other_names:
  original:
    up_blocks: upsamples
    resnets: upsamples
    upsampler: 'upsamples.{depth + 1}'

blocks:
  decoder:
    layers:
      - {name: conv_in, op: causal_conv, out: 'channels[3]'}
      - {name: mid_block.resnets.0, op: resnet}
      - {name: mid_block.attentions.0, op: frame_attention}
      - {name: mid_block.resnets.1, op: resnet}
      - {name: up_blocks.0, op: up_block, time: true}
      - {name: up_blocks.1, op: up_block, out: 'channels[2]', time: true}
      - {name: up_blocks.2, op: up_block, out: 'channels[1]'}
      - {name: up_blocks.3.resnets, op: resnet, out: 'channels[0]', repeat: depth + 1}
      - {name: norm_out, op: norm}
      - silu
      - {name: conv_out, op: causal_conv, out: 4 * video_channels}

  up_block:
    params: {out: C, time: false}
    layers:
      - {name: resnets, op: resnet, out: out, repeat: depth + 1}
      - {name: upsampler, op: double_frames, if: time and T > 1}
      - {op: upsample, scale_factor: 2, over: [H, W]}
      - {name: upsampler.resample.1, op: conv2d, kernel_size: 3, padding: 1}
      - {name: avg_shortcut, op: duplicate_up, from: input, out: out, time: time}
      - {op: add, from: [upsampler.resample.1, avg_shortcut]}

  # DupUp3D, for out = C or C / 2. Pairs of channels become frames, or without time, rows.
  duplicate_up:
    params: {out: C, time: false, to_frames: out != C and time, to_rows: out != C and not time}
    layers:
      - {op: depth_to_space, factor: {H: 2}, if: to_rows}
      - {op: upsample, scale_factor: 2, over: [H], if: not to_rows}
      - {op: upsample, scale_factor: 2, over: [W]}
      - {op: depth_to_space, factor: {T: 2}, if: to_frames}
      - {op: upsample, scale_factor: 2, over: [T], if: time and not to_frames}
      - {op: slice, dim: T, start: 1, if: time}
