"""The kinds of code that a cell can hold. Each is turned into launches and calls of the runtime."""
