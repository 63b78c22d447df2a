"""Operating-system resources: files, memory, cores and threads."""
