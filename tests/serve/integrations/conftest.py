"""Tests with the real agent libraries. `make test-integrations` gives them an environment with only loopback."""

import os

# The libraries read these as they are imported. No test may leave this machine.
os.environ |= {
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}
