"""What the instructions that all AMD GPUs share do."""
