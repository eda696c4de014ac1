"""Several verifiers on the same replies. See docs/comparing.md."""
