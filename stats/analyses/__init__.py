"""One file for each statistic. Each takes plain scores, and knows nothing of the database or the terminal."""
