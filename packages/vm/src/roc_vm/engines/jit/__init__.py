"""The engine that compiles traces to native SIMD code with LLVM."""
