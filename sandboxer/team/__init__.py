"""What a team server and its clients share."""
