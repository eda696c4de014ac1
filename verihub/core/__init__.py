"""The vocabulary that every other folder shares."""
