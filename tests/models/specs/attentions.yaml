# Heads as wide as those of Whisper, the Wan DiT and the Wan decoder.
dtype: bf16

inputs:
  x: {axes: NSC, shape: [1, 150, 384]}

layers:
  - {op: attention, from: [x, x, x], heads: 6, name: a}
  - {op: attention, from: [a, a, a], heads: 3, name: b}
  - {op: attention, from: [b, b, b], heads: 1}
