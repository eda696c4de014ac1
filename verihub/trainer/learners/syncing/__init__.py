"""The learner's end of a weight sync: which tensors go, and how."""
