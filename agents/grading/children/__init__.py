"""Programs that run in other processes. Each is started by its path, and imports nothing of ours."""
