"""Primitives, the grammar, pipelines as frozen data, and building them."""
