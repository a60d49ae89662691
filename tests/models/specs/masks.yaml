# Attention with each kind of mask and bias, and with all at once. make_references.py has the same
# in PyTorch.
params: {tokens: 110}

inputs:
  q: {axes: NSC, shape: [2, tokens, 32], sharded: true}
  k: {axes: NSC, shape: [2, tokens, 16], sharded: true}
  v: {axes: NSC, shape: [2, tokens, 16]}
  text: {axes: NLC, shape: [2, 9, 16]}
  mask: {axes: NS, shape: [2, tokens], dtype: bool, sharded: true}
  lengths: {axes: NK, shape: [2, 4], dtype: i64}
  text_lengths: {axes: K, shape: [4], dtype: i32}

parallel: {chunk_dim: S}

x-heads: &heads {op: attention, heads: 4, kv_heads: 2, strategy: auto}

layers:
  - {name: table, op: parameter, axes: CSL, shape: [4, tokens, 9]}
  - {name: slopes, from: k, op: slice, dim: C, stop: 4}
  - {name: slopes, op: rename, axes: NJC}
  - {<<: *heads, name: padded, from: [q, k, v], key_mask: mask, causal: true}
  - {<<: *heads, name: crossed, from: [q, text, text], bias: table, lengths: lengths, key_lengths: text_lengths}
  - {<<: *heads, name: all, from: [q, k, v], key_mask: mask, lengths: lengths, window: [20, 7], bias: slopes}
  - {op: add, from: [padded, crossed, all]}
