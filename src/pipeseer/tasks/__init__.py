"""Targets, objectives and metrics."""
