"""Verifiers turn a task and a reply into a verdict."""
