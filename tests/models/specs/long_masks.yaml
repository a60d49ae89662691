# A layer for each kind of mask. Params choose among them.
dtype: bf16
params: {tokens: 256, heads: 1, width: 16, plain: false, padded: false, packed: false,
         sliding: false, biased: false, all: false}

inputs:
  x: {axes: NSC, shape: [1, tokens, heads * width], sharded: true}
  mask: {axes: S, shape: [tokens], dtype: i64}
  lengths: {axes: K, shape: [4], dtype: i64}

parallel: {chunk_dim: S}
outputs: {y: {from: x, sharded: true}}

x-attend: &attend {name: x, op: attention, from: [x, x, x], heads: heads}

layers:
  - {name: table, op: parameter, axes: CSL, shape: [heads, tokens, tokens], if: biased or all}
  - {<<: *attend, if: plain}
  - {<<: *attend, if: padded, key_mask: mask}
  - {<<: *attend, if: packed, lengths: lengths}
  - {<<: *attend, if: sliding, window: [9, 5]}
  - {<<: *attend, if: biased, bias: table}
  - {<<: *attend, if: all, bias: table, key_mask: mask, lengths: lengths, window: 70, causal: true}
