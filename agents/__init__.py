"""Everything that runs a model or judges its text."""
