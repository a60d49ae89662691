# Three ways in which padding could reach a result: a halo, statistics and a softmax.
params: {padded: false, eps: 1.0e-5}

inputs:
  x: {axes: NSC, shape: [2, 7, 16], sharded: padded}
outputs:
  y: {sharded: padded}

parallel: {chunk_dim: S, split: padded, pad_scale: 2, pad_value: -7}

layers:
  - {name: mix, op: conv1d, kernel_size: 3, padding: 1}
  - {name: norm, op: group_norm, num_groups: 2, eps: eps}
  - {op: attention, from: [norm, norm, mix], heads: 2}
