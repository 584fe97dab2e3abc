"""Native code for the host: writing LLVM IR, compiling, caching and linking it. Nothing here knows about waves."""
