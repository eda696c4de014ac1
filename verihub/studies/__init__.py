"""Studies that compare whole runs, and other analyses of a model or a run."""
