"""A second reading of short answers, which shares no extraction or comparison with the other verifiers."""
