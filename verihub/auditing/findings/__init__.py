"""What an audit found: how to show it again, what it means, and how to close it."""
