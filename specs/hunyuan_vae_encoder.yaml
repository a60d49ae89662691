# HunyuanVideo VAE encoder, untiled. Weight names are those of diffusers' AutoencoderKLHunyuanVideo.
name: hunyuan_vae_encoder
dtype: bf16
params:
  batch: 1
  frames: 129
  height: 720
  width: 1280
  dim: 128
  channels: [dim, 2 * dim, 4 * dim, 4 * dim]  # of each level, from the video's down
  depth: 2  # layers_per_block
  groups: 32
  attention: true
  video_channels: 3
  latent_channels: 16

inputs:
  video: {axes: NCTHW, shape: [batch, video_channels, frames, height, width]}
outputs:
  moments: {}  # the latent's mean, then its log-variance, along C

parallel: {ranks: 8, chunk_dim: H}

layers:
  - {name: encoder, op: encoder}
  - {name: quant_conv, op: conv3d, kernel_size: 1}

include: blocks/hunyuan_vae.yaml

blocks:
  encoder:
    layers:
      - {name: conv_in, op: conv, out: 'channels[0]'}
      - {name: down_blocks.0, op: down_block}
      - {name: down_blocks.1, op: down_block, out: 'channels[1]', time_stride: 2}
      - {name: down_blocks.2, op: down_block, out: 'channels[2]', time_stride: 2}
      - {name: down_blocks.3.resnets, op: resnet, out: 'channels[3]', repeat: depth}
      - {name: mid_block.resnets.0, op: resnet}
      - {name: mid_block.attentions.0, op: self_attention, if: attention}
      - {name: mid_block.resnets.1, op: resnet}
      - {name: conv_norm_out, op: norm}
      - silu
      - {name: conv_out, op: conv, out: 2 * latent_channels}

  down_block:
    params: {out: C, time_stride: 1}
    layers:
      - {name: resnets, op: resnet, out: out, repeat: depth}
      - {name: downsamplers.0.conv, op: conv, stride: [time_stride, 2, 2]}
