"""The second opinions that environments without a `reference` get."""
