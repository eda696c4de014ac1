"""What runs inside the sandbox, on the standard library alone: the tests in one program, the solution in another."""
