"""Schedule time slices of a fixed pool of pipelines, with a learned policy."""
