// The settings that ROCm's device libraries read. An install of ROCm has a bitcode file for each.
#define __ROC_CONTROL(type, name, value) \
  extern "C" inline __attribute__((constant, used, visibility("hidden"))) const type __oclc_##name = value;

__ROC_CONTROL(int, ABI_version, __ROC_OBJECT_VERSION * 100)
__ROC_CONTROL(int, ISA_version, __ROC_ISA_VERSION)
__ROC_CONTROL(bool, wavefrontsize64, __ROC_WAVE_SIZE == 64)
__ROC_CONTROL(int, wavefrontsize_log2, __ROC_WAVE_SIZE == 64 ? 6 : 5)
__ROC_CONTROL(bool, correctly_rounded_sqrt32, true)
__ROC_CONTROL(bool, daz_opt, false)
__ROC_CONTROL(bool, finite_only_opt, false)
__ROC_CONTROL(bool, unsafe_math_opt, false)
