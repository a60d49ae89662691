"""The specs that these tests share."""

HOPPER = "--arch=sm_90a"


def sequence(queries, keys, size, heads=1, kv_heads=1, batch=1, options=""):
    return f"""
name: model
inputs:
  q: {{axes: NSC, shape: [{batch}, {queries}, {heads * size}]}}
  k: {{axes: NSC, shape: [{batch}, {keys}, {kv_heads * size}]}}
  v: {{axes: NSC, shape: [{batch}, {keys}, {kv_heads * size}]}}
parallel: {{chunk_dim: S}}
layers:
  - {{op: attention, from: [q, k, v], heads: {heads}, kv_heads: {kv_heads}, {options}}}
"""


def padded_frames(size):
    """No tensor map finds its keys, which are a padded view, nor its queries once W is cut."""
    return f"""
name: model
inputs:
  q: {{axes: NTWC, shape: [1, 7, 43, {size}]}}
  narrow: {{axes: NTWC, shape: [1, 7, 40, {size}]}}
parallel: {{chunk_dim: W}}
layers:
  - {{name: k, op: pad, from: narrow, padding: {{W: [1, 2]}}}}
  - {{op: attention, from: [q, k, k], causal: T, strategy: gather}}
"""
