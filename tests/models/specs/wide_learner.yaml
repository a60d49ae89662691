# Large enough for cuBLASLt. Each rank has its own filters, so the library writes the gradient itself.
dtype: bf16
inputs:
  x: {axes: NSC, shape: [1, 256, 512]}
outputs:
  y: {}

parallel: {ranks: 2, chunk_dim: S}

layers:
  - {name: first, op: linear, bias: false, parallel: column}
