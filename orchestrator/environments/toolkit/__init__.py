"""What a CUDA toolkit consists of in each mode, where it lies, and whether a job found it there."""
