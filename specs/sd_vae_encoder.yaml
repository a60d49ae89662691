# Stable Diffusion VAE encoder. Weight names are those of diffusers' AutoencoderKL.
# FLUX: -D latent_channels=16 -D quant_conv=false.
name: sd_vae_encoder
dtype: bf16
params: {batch: 1, height: 2048, width: 2048, dim: 128, latent_channels: 4, quant_conv: true}

inputs:
  image: {axes: NCHW, shape: [batch, 3, height, width]}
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
      - {name: conv_in, op: conv, out: dim}
      - {name: down_blocks.0, op: down_block, out: dim}
      - {name: down_blocks.1, op: down_block, out: 2 * dim}
      - {name: down_blocks.2, op: down_block, out: 4 * dim}
      - {name: down_blocks.3.resnets, op: resnet, repeat: 2}
      - {name: mid_block.resnets.0, op: resnet}
      - {name: mid_block.attentions.0, op: self_attention}
      - {name: mid_block.resnets.1, op: resnet}
      - {name: conv_norm_out, op: norm}
      - silu
      - {name: conv_out, op: conv, out: 2 * latent_channels}

  down_block:
    params: {out: C}
    layers:
      - {name: resnets, op: resnet, out: out, repeat: 2}
      - {name: downsamplers.0.conv, op: conv2d, kernel_size: 3, stride: 2, padding: [[0, 1], [0, 1]]}
