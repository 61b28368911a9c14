"""JIT compilation, threads, BLAS limits and available memory."""
