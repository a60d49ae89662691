# Wan 2.2 (TI2V-5B) video VAE encoder. Weight names are those of diffusers' AutoencoderKLWan.
name: wan22_vae_encoder
dtype: bf16
params:
  batch: 1
  frames: 121
  height: 704
  width: 1280
  dim: 160
  channels: [dim, 2 * dim, 4 * dim, 4 * dim]  # of each level, from the video's down
  depth: 2  # num_res_blocks
  video_channels: 3
  z_dim: 48

inputs:
  video: {axes: NCTHW, shape: [batch, video_channels, frames, height, width]}
outputs:
  moments: {}  # the latent's mean, then its log-variance, along C

parallel: {ranks: 4, chunk_dim: H}
stream: {axis: T, first: 1, step: 4}

layers:
  - {op: space_to_depth, factor: {H: 2, W: 2}, order: CWH}
  - {name: encoder, op: encoder}
  - {name: quant_conv, op: conv3d, kernel_size: 1}

include: [blocks/wan_vae.yaml, blocks/wan_vae_down.yaml]

other_names:
  original:
    down_blocks: downsamples
    resnets: downsamples
    downsampler: 'downsamples.{depth}'

blocks:
  encoder:
    layers:
      - {name: conv_in, op: causal_conv, out: 'channels[0]'}
      - {name: down_blocks.0, op: down_block}
      - {name: down_blocks.1, op: down_block, out: 'channels[1]', time: true}
      - {name: down_blocks.2, op: down_block, out: 'channels[2]', time: true}
      - {name: down_blocks.3, op: last_block}
      - {name: mid_block.resnets.0, op: resnet}
      - {name: mid_block.attentions.0, op: frame_attention}
      - {name: mid_block.resnets.1, op: resnet}
      - {name: norm_out, op: norm}
      - silu
      - {name: conv_out, op: causal_conv, out: 2 * z_dim}

  down_block:
    params: {out: C, time: false}
    layers:
      - {name: resnets, op: resnet, out: out, repeat: depth}
      - {name: downsampler, op: downsample, time: time}
      - {name: avg_shortcut, op: average_down, from: input, out: out, time: time}
      - {op: add, from: [downsampler, avg_shortcut]}

  last_block:
    layers:
      - {name: resnets, op: resnet, out: 'channels[3]', repeat: depth}
      - {op: add, from: [resnets, input]}

  # AvgDown3D, for out = C or, with time, 2 * C. Pairs of frames are averaged, or become channels.
  average_down:
    params: {out: C, time: false, to_channels: out != C}
    layers:
      - {op: avg_pool2d, kernel_size: 2}
      - {op: pad, padding: {T: [1, 0]}, if: time}
      - {op: space_to_depth, factor: {T: 2}, if: to_channels}
      - {op: avg_pool1d, kernel_size: 2, over: [T], if: time and not to_channels}
