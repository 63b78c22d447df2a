"""Accelerate other AutoML systems, and import their runs into a store."""
