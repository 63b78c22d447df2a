"""Explain a fitted model: feature importances, effects and per-row contributions."""
