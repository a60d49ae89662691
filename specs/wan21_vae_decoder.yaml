# Wan 2.1 video VAE decoder. Weight names are those of diffusers' AutoencoderKLWan.
name: wan21_vae_decoder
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
  sharded_output: false

inputs:
  latent: {axes: NCTHW, shape: [batch, z_dim, (frames + 3) / 4, height / 8, width / 8]}
outputs:
  video: {sharded: sharded_output}

parallel: {ranks: 4, chunk_dim: H}
stream: {axis: T, first: 1, step: 1}

layers:
  - {name: post_quant_conv, op: conv3d, kernel_size: 1}
  - {name: decoder, op: decoder}
  - {op: clamp, min: -1, max: 1}

include: blocks/wan_vae.yaml

other_names:
  original:
    'up_blocks.{b}.resnets.{r}': 'upsamples.{b * (depth + 2) + r}'
    'up_blocks.{b}.upsamplers.0': 'upsamples.{b * (depth + 2) + depth + 1}'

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
      - {name: conv_out, op: causal_conv, out: video_channels}

  up_block:
    params: {out: C, time: false}
    layers:
      - {name: resnets, op: resnet, out: out, repeat: depth + 1}
      - {name: upsamplers.0, op: double_frames, if: time and T > 1}
      - {op: upsample, scale_factor: 2, over: [H, W]}
      - {name: upsamplers.0.resample.1, op: conv2d, out_channels: C / 2, kernel_size: 3, padding: 1}
