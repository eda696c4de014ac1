"""Math answers: find the final one, and decide whether it equals the gold."""
