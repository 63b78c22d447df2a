"""Metrics, folds, ensemble weights, and running pipelines under a deadline."""
