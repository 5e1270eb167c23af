"""Types, shapes, errors and settings that every other layer uses."""
