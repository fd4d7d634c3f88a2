"""What torch and JAX share to differentiate the compiled kernels. Neither is imported here."""
