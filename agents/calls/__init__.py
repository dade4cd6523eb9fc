"""Model calls that are stored as they return, under a cost cap, one by one or in a provider's batch."""
