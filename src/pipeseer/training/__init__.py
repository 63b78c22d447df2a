"""Offline tools: collect runs, replay searches, and train the bundled models."""
