"""Learning from stored runs: training a planner or an executor, and searching for a planner's prompt."""
