"""Draw tasks, prompt a policy, and score what it writes."""
