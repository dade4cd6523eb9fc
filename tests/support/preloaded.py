"""What the fork server imports once, on behalf of every process that it starts."""

import anthropic.resources  # noqa: F401
import langgraph.graph  # noqa: F401
import openai.resources.chat  # noqa: F401

import agents.experiments.evaluation  # noqa: F401
import cli  # noqa: F401
