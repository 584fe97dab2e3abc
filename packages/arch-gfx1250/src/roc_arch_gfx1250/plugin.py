"""Hook implementations. Each imports what it returns only when it is called."""
