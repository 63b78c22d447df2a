"""The fitted ensemble: calibration, saving, export and explanation."""
