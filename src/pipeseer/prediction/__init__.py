"""Dataset meta-features, and surrogate models of a pipeline's score and cost."""
