"""Other tools' results, and our own exports, read into the store. See docs/formats.md."""
