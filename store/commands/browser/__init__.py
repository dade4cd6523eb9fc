"""The interactive browser. Only the command ``browse`` imports it, and with it Textual."""
