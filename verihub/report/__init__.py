"""The HTML report, and the tables and figures that results are saved as."""
