"""The one training loop, and the parts that it drives."""
