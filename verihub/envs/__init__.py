"""An environment is a source of tasks, a prompt and a verifier."""
