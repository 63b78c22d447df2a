"""TPOT, with most of its evaluations replaced by predictions."""

from pipeseer.integrations.tpot.estimator import accelerate

__all__ = ["accelerate"]
