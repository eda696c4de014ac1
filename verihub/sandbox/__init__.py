"""Run what cannot be trusted: programs in a sandbox, and slow parsers in workers that can be killed."""
