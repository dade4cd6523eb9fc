"""The plan, corrupt, execute, grade, record graph, and the cached model calls under it."""
