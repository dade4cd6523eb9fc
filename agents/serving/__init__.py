"""A condition behind OpenAI's chat route."""
