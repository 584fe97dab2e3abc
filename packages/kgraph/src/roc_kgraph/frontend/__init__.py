"""The front end: programs that never touch a tag."""
