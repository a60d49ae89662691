# ancient.cu and ancient.h are what release 0.1.0 wrote for this spec. They are never regenerated.
inputs:
  x: {axes: NTC, shape: [1, 2, 8]}
stream: {axis: T, step: 1}
layers:
  - {name: norm, op: rms_norm}
