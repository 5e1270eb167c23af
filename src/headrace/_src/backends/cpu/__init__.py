"""Native code for the host's CPU, through LLVM."""
