# Wan 2.1 video VAE decoder. Weight names are those of diffusers' AutoencoderKLWan.
name: wan21_vae_decoder
dtype: bf16
params: {frames: 81, height: 480, width: 832, dim: 96, sharded_output: false}

inputs:
  latent: {axes: NCTHW, shape: [1, 16, (frames + 3) / 4, height / 8, width / 8]}
outputs:
  video: {sharded: sharded_output}

parallel: {ranks: 4, chunk_dim: H}
stream: {axis: T, first: 1, step: 1}

layers:
  - {name: post_quant_conv, op: conv3d, kernel_size: 1}
  - {name: decoder, op: decoder}
  - {op: clamp, min: -1, max: 1}

include: blocks/wan_vae.yaml

blocks:
  decoder:
    layers:
      - {name: conv_in, op: causal_conv, out: 4 * dim}
      - {name: mid_block.resnets.0, op: resnet}
      - {name: mid_block.attentions.0, op: frame_attention}
      - {name: mid_block.resnets.1, op: resnet}
      - {name: up_blocks.0, op: up_block, out: 4 * dim, time: true}
      - {name: up_blocks.1, op: up_block, out: 4 * dim, time: true}
      - {name: up_blocks.2, op: up_block, out: 2 * dim}
      - {name: up_blocks.3.resnets, op: resnet, repeat: 3}
      - {name: norm_out, op: norm}
      - silu
      - {name: conv_out, op: causal_conv, out: 3}

  up_block:
    params: {out: C, time: false}
    layers:
      - {name: resnets, op: resnet, out: out, repeat: 3}
      - {name: upsamplers.0, op: double_frames, if: time and T > 1}
      - {op: upsample, scale_factor: 2, over: [H, W]}
      - {name: upsamplers.0.resample.1, op: conv2d, out_channels: C / 2, kernel_size: 3, padding: 1}
