"""RISC-V code stepped by a ComputeUnit, against Python's integers and the same C on the host."""

import ctypes
import operator
import random

import pytest

import roc_isa
import roc_vm
from tests.support.toolchain import run

ARCHS = ["rv32i", "rv64i"]
STACK = 0x80000

SOURCE = """
static const short steps[8] = {3, -700, 11, -32768, 5, 9001, -1, 77};
static signed char history[16];
static unsigned rotate(unsigned x, unsigned n) { return x << (n & 31) | x >> (-n & 31); }
__attribute__((noinline)) static unsigned fib(unsigned n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
__attribute__((noinline)) static unsigned twice(unsigned x) { return x << 1; }
static unsigned (*volatile chosen[2])(unsigned) = {fib, twice};

unsigned entry(unsigned seed) {
    int values[8];
    unsigned long long wide = seed;
    for (int i = 0; i < 8; i++) {
        seed ^= seed << 13, seed ^= seed >> 17, seed ^= seed << 5;
        int j = i, value = (int)seed >> (i + 1);
        for (; j > 0 && values[j - 1] > value; j--) values[j] = values[j - 1];
        values[j] = value;
        history[i] = seed;
        wide = (wide << 7 ^ (long long)wide >> 3) + steps[seed & 7];
    }
    for (int i = 0; i < 8; i++) {
        switch (values[i] & 7) {
            case 0: seed += history[i]; break;
            case 1: seed = rotate(seed, values[i] >> 3); break;
            case 2: seed -= (unsigned char)history[7 - i]; break;
            case 3: seed ^= wide >> 32; break;
            case 4: seed |= seed < (unsigned)values[i]; break;
            default: seed += chosen[i & 1](i) ^ values[i];
        }
    }
    return seed ^ wide;
}
"""


def registers(wave, arch):
    return wave.sgpr[:32] if arch == "rv32i" else wave.sgpr[:64].view("u8")


def execute(arch, code, **inputs):
    """Run code from address 0 to an ebreak, and return the registers."""
    unit = roc_vm.ComputeUnit(arch)
    unit.memory.write(0, code)
    wave = unit.dispatch_wave(pc=0)
    for name, value in inputs.items():
        registers(wave, arch)[int(name[1:])] = value
    assert not unit.execute_quantum(100_000)
    return registers(wave, arch).tolist()


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    library = tmp_path_factory.mktemp("host") / "entry.so"
    run("clang", "-O1", "-shared", "-fPIC", "-nostdlib", "-fuse-ld=lld", "-x", "c", "-", "-o", library, stdin=SOURCE)
    entry = ctypes.CDLL(str(library)).entry
    entry.argtypes, entry.restype = [ctypes.c_uint32], ctypes.c_uint32
    return entry


@pytest.mark.parametrize("options", [("-O0",), ("-O2",), ("-Os", "-mcmodel=medany", "-g")], ids=" ".join)
@pytest.mark.parametrize("arch", ARCHS)
def test_compiled_c_gives_the_hosts_result(arch, options, host):
    target = [f"--target=riscv{arch[2:4]}", f"-march={arch}", "-ffreestanding"]
    text = run("clang", *target, *options, "-S", "-x", "c", "-", "-o", "-", stdin=SOURCE).decode()
    code = roc_isa.assemble(f"li sp, {STACK}\ncall entry\nebreak\n{text}", arch)
    for seed in (1, 0x7ACE_B00C):
        assert execute(arch, code, x10=seed)[10] % 2**32 == host(seed)


def signed(value, bits):
    return value % 2**bits - (value >> bits - 1 & 1) * 2**bits


OPERATIONS = {
    "add": lambda a, b, bits: a + b,
    "sub": lambda a, b, bits: a - b,
    "sll": lambda a, b, bits: a << b % bits,
    "srl": lambda a, b, bits: a % 2**bits >> b % bits,
    "sra": lambda a, b, bits: signed(a, bits) >> b % bits,
    "and": lambda a, b, bits: a & b,
    "or": lambda a, b, bits: a | b,
    "xor": lambda a, b, bits: a ^ b,
    "slt": lambda a, b, bits: signed(a, bits) < signed(b, bits),
    "sltu": lambda a, b, bits: a % 2**bits < b % 2**bits,
}


@pytest.mark.parametrize("arch", ARCHS)
def test_arithmetic_on_registers_and_immediates(arch):
    rng, width = random.Random(3), int(arch[2:4])
    forms = [(name, name, width) for name in OPERATIONS]
    forms += [(f"{name}w", name, 32) for name in ("add", "sub", "sll", "srl", "sra") if width == 64]
    for mnemonic, name, bits in forms:
        for _ in range(8):
            a, b = (rng.choice([0, 2**width - 1, 2 ** (bits - 1), rng.getrandbits(width)]) for _ in range(2))
            small = rng.randrange(bits) if name in ("sll", "srl", "sra") else rng.randrange(-2048, 2048)
            text = f"{mnemonic} x3, x1, x2\n{mnemonic} x0, x1, x2\n"
            text += f"li x4, {small}\n{mnemonic} x4, x1, {'x4' if name == 'sub' else small}\nebreak"
            after = execute(arch, roc_isa.assemble(text, arch), x1=a, x2=b)
            expected = [signed(int(OPERATIONS[name](a, each, bits)), bits) % 2**width for each in (b, small)]
            assert [after[0], *after[3:5]] == [0, *expected], (mnemonic, a, b, small)


@pytest.mark.parametrize("arch", ARCHS)
def test_branches(arch):
    width = int(arch[2:4])
    tests = {"beq": operator.eq, "bne": operator.ne, "blt": operator.lt, "bge": operator.ge}
    for name in [*tests, "bltu", "bgeu"]:
        code = roc_isa.assemble(f"{name} x1, x2, 1f\nebreak\n1: li x3, 1\nebreak", arch)
        for a, b in [(1, 1), (1, 2), (2, 1), (-1, 1), (1, -1)]:
            first, second = a % 2**width, b % 2**width
            expected = tests[name[:3]](*((first, second) if name.endswith("u") else (a, b)))
            assert execute(arch, code, x1=first, x2=second)[3] == expected


def test_loads_extend_and_stores_truncate():
    text = "li x1, 0x1001\nli x2, 0x8182838485868788\nsd x2, (x1)\nsb x0, 7(x1)\n"
    text += "".join(f"{name} x{at}, (x1)\n" for at, name in enumerate(["lb", "lbu", "lh", "lhu", "lw", "lwu", "ld"], 3))
    after = execute("rv64i", roc_isa.assemble(text + "ebreak", "rv64i"))
    expected = [0x88 - 2**8, 0x88, 0x8788 - 2**16, 0x8788, 0x85868788 - 2**32, 0x85868788, 0x0082838485868788]
    assert after[3:10] == [value % 2**64 for value in expected]


def test_li_builds_any_64_bit_value():
    rng = random.Random(4)
    values = [0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 2**63 - 1, 2**63, 2**63 - 2048, 0x7FFFF800]
    values += [rng.getrandbits(64) >> rng.randrange(40) for _ in range(24)]
    text = "".join(f"li x{at}, {value}\n" for at, value in enumerate(values, 1))
    assert execute("rv64i", roc_isa.assemble(text + "ebreak", "rv64i"))[1:] == values


@pytest.mark.parametrize(
    ("text", "reason"), [("ecall", "system-call"), ("unimp", "trapped"), ("jr 2(zero)", "four"), ("j 6", "four")]
)
def test_what_cant_go_on_faults(text, reason):
    with pytest.raises(roc_vm.KernelFault, match=reason):
        execute("rv32i", roc_isa.assemble(text, "rv32i"))


@pytest.mark.parametrize("arch", ARCHS)
def test_every_opcode_has_semantics(arch):
    from roc_isa.semantics import coverage

    assert coverage(arch).missing == set()
