# Wan 2.1 video VAE encoder. Weight names are those of diffusers' AutoencoderKLWan.
name: wan21_vae_encoder
dtype: bf16
params: {frames: 81, height: 480, width: 832, dim: 96}

inputs:
  video: {axes: NCTHW, shape: [1, 3, frames, height, width]}
outputs:
  moments: {}

parallel: {ranks: 4, chunk_dim: H}
stream: {axis: T, first: 1, step: 4}

layers:
  - {name: encoder, op: encoder}
  - {name: quant_conv, op: conv3d, kernel_size: 1}

include: blocks/wan_vae.yaml

blocks:
  encoder:
    layers:
      - {name: conv_in, op: causal_conv, out: dim}
      - {name: down_blocks.0, op: resnet}
      - {name: down_blocks.1, op: resnet}
      - {name: down_blocks.2, op: downsample}
      - {name: down_blocks.3, op: resnet, out: 2 * dim}
      - {name: down_blocks.4, op: resnet}
      - {name: down_blocks.5, op: downsample, time: true}
      - {name: down_blocks.6, op: resnet, out: 4 * dim}
      - {name: down_blocks.7, op: resnet}
      - {name: down_blocks.8, op: downsample, time: true}
      - {name: down_blocks.9, op: resnet}
      - {name: down_blocks.10, op: resnet}
      - {name: mid_block.resnets.0, op: resnet}
      - {name: mid_block.attentions.0, op: frame_attention}
      - {name: mid_block.resnets.1, op: resnet}
      - {name: norm_out, op: norm}
      - silu
      - {name: conv_out, op: causal_conv, out: 32}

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
