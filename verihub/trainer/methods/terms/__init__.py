"""Methods that change a step's rewards or advantages, or add a term to its loss."""
