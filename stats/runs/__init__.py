"""The statistics on stored runs: which runs to pair, how their problems join, and what may confound them."""
