"""Run evaluation jobs on threads, worker processes or a Dask cluster."""
