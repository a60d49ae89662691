inputs:
  x: {axes: NSC, shape: [2, 5, 8], sharded: true}
  t: {axes: SC, shape: [5, 4]}
outputs: {y: {axes: NCS}}
frozen: [p]
layers:
  - {name: p, op: parameter, axes: NLC, shape: [1, 3, C]}
  - {name: n, op: layer_norm, from: x, heads: 2}
  - {name: q, op: rope, from: [n, t, t], interleaved: true}
  - {op: split, from: p, dim: C, into: [k, v]}
  - {name: a, op: attention, from: [q, k, p], heads: 2, kv_heads: 1, over: SL, strategy: ring}
  - {op: attention, from: [a, a, a], causal: S}
  - {name: l, op: linear, parallel: row, multiple_of: 2}
  - {op: shard, dim: 1}
  - gelu
