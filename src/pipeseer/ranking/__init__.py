"""Predict the scores of any scikit-learn pipelines, and train only the promising ones."""
