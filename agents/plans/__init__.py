"""Plans: the prompts that ask for them and show them, their corruptions and their leaks."""
