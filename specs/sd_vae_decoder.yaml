# Stable Diffusion VAE decoder. Weight names are those of diffusers' AutoencoderKL.
# FLUX: -D latent_channels=16 -D quant_conv=false.
name: sd_vae_decoder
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
  scale: 2 ** (levels - 1)

inputs:
  latent: {axes: NCHW, shape: [batch, latent_channels, height / scale, width / scale]}
outputs:
  image: {}

parallel: {ranks: 4, chunk_dim: H}

layers:
  - {name: post_quant_conv, op: conv2d, kernel_size: 1, if: quant_conv}
  - {name: decoder, op: decoder}

include: blocks/sd_vae.yaml

other_names:
  original:
    'up_blocks.{b}': 'up.{levels - 1 - b}'

blocks:
  decoder:
    layers:
      - {name: conv_in, op: conv, out: 'channels[levels - 1]'}
      - {name: mid_block.resnets.0, op: resnet, groups: groups}
      - {name: mid_block.attentions.0, op: self_attention, groups: groups, if: attention}
      - {name: mid_block.resnets.1, op: resnet, groups: groups}
      - {name: up_blocks, op: up_block, level: levels - 1 - i, repeat: levels}
      - {name: conv_norm_out, op: norm, groups: groups}
      - silu
      - {name: conv_out, op: conv, out: image_channels}

  up_block:
    params: {level: 0}
    layers:
      - {name: resnets, op: resnet, out: 'channels[level]', groups: groups, repeat: depth + 1}
      - {op: upsample, scale_factor: 2, if: level > 0}
      - {name: upsamplers.0.conv, op: conv, if: level > 0}
