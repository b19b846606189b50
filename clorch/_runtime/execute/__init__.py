"""Where programs run: the policy, both executors, the compiler and its caches."""
