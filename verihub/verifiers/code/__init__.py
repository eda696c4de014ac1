"""Programs: find the code in a reply, run it in a sandbox, and judge its results outside."""
