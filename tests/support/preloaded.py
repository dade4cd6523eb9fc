"""What the fork server imports and prepares once, on behalf of every process that it starts."""

import anthropic.resources  # noqa: F401
import httpx2
import langgraph.graph  # noqa: F401
import openai.resources  # noqa: F401

import agents.experiments.evaluation  # noqa: F401
import cli
import tests.support.certificates  # noqa: F401

cli._command()
httpx2.Client(trust_env=False).close()
