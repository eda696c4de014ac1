"""The public functions, such as `verihub.train`. The command line calls the same code."""
