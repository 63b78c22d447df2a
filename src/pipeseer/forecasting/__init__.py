"""Time series forecasting: its input handling, primitives, backtests and fitted model."""
