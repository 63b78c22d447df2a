"""Replace an ensemble, or some of its members, by models that hold no training data."""
