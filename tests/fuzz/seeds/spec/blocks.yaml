---
name: m
dtype: BF16
params: {d: [1, 3], on: yes}
x-conv: &conv {op: Conv1d, kernel_size: !!python/tuple [3], causal: true}
inputs: {x: {axes: NCT, shape: [1, 2, 9]}}
stream: {axis: T, first: 1, step: 4}
layers:
  - {name: b, op: pair, from: [x, x], into: [u, v], repeat: 2, n: 'd[i]', recompute: true}
  - {op: slice, dim: T, start: 1, stop: 4, if: on and T > 1}
  - {op: concat, from: [u, v], dim: C}
  - {op: rename, axes: NCS}
blocks:
  pair:
    inputs: [a, b]
    outputs: [s, a]
    params: {n: C}
    layers:
      - {<<: *conv, name: 'c.{n}', dilation: n}
      - {op: clamp, min: -1}
      - {name: s, op: add, from: [a, b]}
