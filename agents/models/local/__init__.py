"""Models on local weights, and the workers that batch their calls."""
