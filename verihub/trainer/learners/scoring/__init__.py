"""A number for each reply token, and the fused passes that compute it on a CPU."""
