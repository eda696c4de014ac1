"""Add tests to programming tasks until the wrong mutants of their solutions fail."""
