"""Turns a call of a PyTorch module into a spec. docs/tracing.md is the manual, and has a map."""
