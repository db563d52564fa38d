"""What all parts share: checks, keys, pytrees, compilation and failure codes."""
