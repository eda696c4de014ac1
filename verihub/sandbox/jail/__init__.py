"""The inside of the local sandbox. It runs as a package of its own, on the standard library alone."""
