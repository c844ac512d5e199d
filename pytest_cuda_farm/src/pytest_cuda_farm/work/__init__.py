"""What each test did: the checks that it ran, the exceptions that it caught and the kernels that it launched."""
