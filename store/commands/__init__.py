"""The commands that browse the store, and what every command shares: its options and its output."""
