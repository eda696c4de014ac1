"""The inside of every sandbox. It also runs as a package of its own, on the standard library of Python 3.10."""
