// LLVM turns printf into a call of this after it has linked the libraries, so it must be in the source itself.
// The buffer starts with two words: how many of the bytes after them are in use, and how many there are.
__attribute__((visibility("hidden"))) __global char *__printf_alloc(unsigned bytes) {
  int slot = __ROC_OBJECT_VERSION < 5 ? 3 : 9;
  __constant unsigned long *hidden = (__constant unsigned long *)__builtin_amdgcn_implicitarg_ptr();
  __global unsigned *header = (__global unsigned *)hidden[slot];
  unsigned used = __atomic_load_n(header, __ATOMIC_RELAXED);
  while (used + bytes + 8 <= header[1])
    if (__atomic_compare_exchange_n(header, &used, used + bytes, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
      return (__global char *)(header + 2) + used;
  return 0;
}
