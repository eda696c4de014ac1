"""Put a run or a study in one archive, and repeat it from there. See docs/reproducing.md."""
