"""The cases that a verification runs: those that the user gives, and generated ones."""
