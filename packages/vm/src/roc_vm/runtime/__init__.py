"""What runs a launch's workgroups and waves on the host's threads, whichever engine executes the instructions."""
