"""Read task files, and divide tasks into splits that share none."""
