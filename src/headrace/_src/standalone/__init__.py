"""Models compiled ahead of time into an object file and a C header."""
