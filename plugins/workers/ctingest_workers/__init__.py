"""Two executors: processes on this machine, and a Dask cluster."""
