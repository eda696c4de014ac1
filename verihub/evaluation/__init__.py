"""Score a model on environments, keep its replies, and score them again."""
