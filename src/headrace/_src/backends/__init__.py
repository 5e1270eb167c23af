"""Code generators and their runtimes."""
