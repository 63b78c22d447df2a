"""Search algorithms, which propose pipelines by ask and tell, and the job scheduler."""
