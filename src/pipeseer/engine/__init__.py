"""Run a fit: configuration, the search loop, callbacks and refitting."""
