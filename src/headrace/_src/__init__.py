"""Everything private. See docs/architecture.md for the layers."""
