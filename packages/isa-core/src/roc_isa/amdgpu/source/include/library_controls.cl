// The settings that ROCm's device libraries read. An install of ROCm has a bitcode file for each.
// They aren't HIP, whose constants the host may change: the compiler would then keep other processors' code.
#define CONTROL(type, name, value) constant type __oclc_##name = value;

CONTROL(int, ABI_version, OBJECT_VERSION * 100)
CONTROL(int, ISA_version, ISA_VERSION)
CONTROL(bool, wavefrontsize64, WAVE_SIZE == 64)
CONTROL(int, wavefrontsize_log2, WAVE_SIZE == 64 ? 6 : 5)
CONTROL(bool, correctly_rounded_sqrt32, true)
CONTROL(bool, daz_opt, false)
CONTROL(bool, finite_only_opt, false)
CONTROL(bool, unsafe_math_opt, false)
