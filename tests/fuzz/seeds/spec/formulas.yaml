dtype: f16
inputs:
  ids: {axes: NS, shape: [2, 6], dtype: i64}
layers:
  - {name: x, op: embedding, num_embeddings: 9, embedding_dim: 8, padding_idx: 0}
  - {name: f, op: formula, from: [x, ids], weights: {a: C}, value: 'where(y > 1, sin(a * x) ** 2, position(S))'}
  - {name: k, op: rename, axes: NLC, dtype: f32}
  - {op: matmul, from: [f, k]}
  - {op: softmax, dim: L}
  - {op: upsample, size: [9, 4], mode: bicubic}
  - {op: unflatten, dim: S, to: CS, sizes: [3, -1]}
  - {op: group_norm, num_groups: 1, affine: false, segments: {L: [3, 2]}}
  - {op: slice, dim: L, step: -2}
