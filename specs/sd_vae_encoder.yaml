# Stable Diffusion VAE encoder. Weight names are those of diffusers' AutoencoderKL.
# FLUX: -D latent_channels=16 -D quant_conv=false.
name: sd_vae_encoder
dtype: bf16
params:
  batch: 1
  height: 2048
  width: 2048
  dim: 128
  levels: 4
  channels: [dim, 2 * dim, 4 * dim, 4 * dim]  # of each level, from the image's down
  depth: 2  # layers_per_block
  groups: 32
  attention: true
  image_channels: 3
  latent_channels: 4
  quant_conv: true

inputs:
  image: {axes: NCHW, shape: [batch, image_channels, height, width]}
outputs:
  moments: {}  # the latent's mean, then its log-variance, along C

parallel: {ranks: 4, chunk_dim: H}

layers:
  - {name: encoder, op: encoder}
  - {name: quant_conv, op: conv2d, kernel_size: 1, if: quant_conv}

include: blocks/sd_vae.yaml

blocks:
  encoder:
    layers:
      - {name: conv_in, op: conv, out: 'channels[0]'}
      - {name: down_blocks, op: down_block, level: i, repeat: levels}
      - {name: mid_block.resnets.0, op: resnet, groups: groups}
      - {name: mid_block.attentions.0, op: self_attention, groups: groups, if: attention}
      - {name: mid_block.resnets.1, op: resnet, groups: groups}
      - {name: conv_norm_out, op: norm, groups: groups}
      - silu
      - {name: conv_out, op: conv, out: 2 * latent_channels}

  down_block:
    params: {level: 0}
    layers:
      - {name: resnets, op: resnet, out: 'channels[level]', groups: groups, repeat: depth}
      - {name: downsamplers.0.conv, op: conv2d, kernel_size: 3, stride: 2, padding: [[0, 1], [0, 1]],
         if: level < levels - 1}
