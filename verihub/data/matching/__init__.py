"""Find one set's questions in another, through wrappers and light edits. See docs/overlap.md."""
