# Stable Diffusion VAE decoder. Weight names are those of diffusers' AutoencoderKL.
name: sd_vae_decoder
dtype: bf16
params: {batch: 1, height: 2048, width: 2048, dim: 128}

inputs:
  latent: {axes: NCHW, shape: [batch, 4, height / 8, width / 8]}
outputs:
  image: {}

parallel: {ranks: 4, chunk_dim: H}

layers:
  - {name: post_quant_conv, op: conv2d, kernel_size: 1}
  - {name: decoder, op: decoder}

include: blocks/sd_vae.yaml

blocks:
  decoder:
    layers:
      - {name: conv_in, op: conv, out: 4 * dim}
      - {name: mid_block.resnets.0, op: resnet}
      - {name: mid_block.attentions.0, op: self_attention}
      - {name: mid_block.resnets.1, op: resnet}
      - {name: up_blocks.0, op: up_block, out: 4 * dim}
      - {name: up_blocks.1, op: up_block, out: 4 * dim}
      - {name: up_blocks.2, op: up_block, out: 2 * dim}
      - {name: up_blocks.3.resnets, op: resnet, out: dim, repeat: 3}
      - {name: conv_norm_out, op: norm}
      - silu
      - {name: conv_out, op: conv, out: 3}

  up_block:
    params: {out: C}
    layers:
      - {name: resnets, op: resnet, out: out, repeat: 3}
      - {op: upsample, scale_factor: 2}
      - {name: upsamplers.0.conv, op: conv}
