"""The transformer that every family shares, and its parts."""
