"""Text models: one protocol, and an adapter for each way of running one."""
