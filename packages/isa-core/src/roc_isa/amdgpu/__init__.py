"""What all AMD GPUs share: encodings, syntax, semantics and code objects."""
