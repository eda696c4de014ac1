"""Further tests for a programming task, made from its own tests and its own solution."""
