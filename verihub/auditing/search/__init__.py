"""Look for the highest-paid reply that does not solve the task. docs/audit.md describes the method."""
