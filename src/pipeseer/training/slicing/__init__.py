"""Train the slice policy by replaying recorded learning curves."""
