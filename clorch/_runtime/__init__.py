"""Values, storage, the pending segment and the two executors. Nothing here knows an op by name."""
