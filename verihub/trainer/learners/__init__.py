"""Learners turn samples into weight updates: in one process, or as one rank of DeepSpeed."""
