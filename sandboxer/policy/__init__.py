"""What a source may do, and how the user changes that."""
