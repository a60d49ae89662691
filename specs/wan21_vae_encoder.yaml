# Wan 2.1 video VAE encoder. Weight names are those of diffusers' AutoencoderKLWan.
name: wan21_vae_encoder
dtype: bf16
params:
  batch: 1
  frames: 81
  height: 480
  width: 832
  dim: 96
  channels: [dim, 2 * dim, 4 * dim, 4 * dim]  # of each level, from the video's down
  depth: 2  # num_res_blocks
  video_channels: 3
  z_dim: 16

inputs:
  video: {axes: NCTHW, shape: [batch, video_channels, frames, height, width]}
outputs:
  moments: {}

parallel: {ranks: 4, chunk_dim: H}
stream: {axis: T, first: 1, step: 4}

layers:
  - {name: encoder, op: encoder}
  - {name: quant_conv, op: conv3d, kernel_size: 1}

include: [blocks/wan_vae.yaml, blocks/wan_vae_down.yaml]

other_names:
  original:
    down_blocks: downsamples

blocks:
  encoder:
    layers:
      - {name: conv_in, op: causal_conv, out: 'channels[0]'}
      - {op: down_block, level: i // (depth + 1), n: i, repeat: 4 * depth + 3}
      - {name: mid_block.resnets.0, op: resnet}
      - {name: mid_block.attentions.0, op: frame_attention}
      - {name: mid_block.resnets.1, op: resnet}
      - {name: norm_out, op: norm}
      - silu
      - {name: conv_out, op: causal_conv, out: 2 * z_dim}

  # The checkpoint numbers them in one list: a level's resnets, and then its downsampling.
  down_block:
    params: {level: 0, n: 0, ends_level: n % (depth + 1) == depth}
    layers:
      - {name: 'down_blocks.{n}', op: resnet, out: 'channels[level]', if: not ends_level}
      - {name: 'down_blocks.{n}', op: downsample, time: level > 0, if: ends_level}
