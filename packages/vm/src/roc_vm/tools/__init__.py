"""What watches a launch: checks, profiles and the debugger."""
