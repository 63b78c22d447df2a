"""Read files, infer column types, and encode tables and targets."""
