"""Random C that moves bytes between all address spaces, compiled for the host and for the GPU."""

import ctypes
import random
import subprocess

import numpy as np
import pytest

import roc_vm
from tests.support.hip import build_hip
from tests.support.waves import TEN

ITEMS, BYTES = 70, 96
TYPES = {"signed char": 1, "unsigned char": 1, "short": 2, "unsigned short": 2, "unsigned": 4, "uint64_t": 8}
ATOMICS = "fetch_add", "fetch_sub", "fetch_and", "fetch_or", "fetch_xor", "fetch_min", "fetch_max", "exchange_n"


def random_statement(rng: random.Random) -> str:
    def place(size, alignment=1, spaces=("own", "local", "global", "any", "any")):
        space = rng.choice(spaces)
        at = rng.choice([str(rng.randrange(BYTES - size)), f"(h >> {rng.randrange(24)}) % 48 + {rng.randrange(24)}"])
        return f"({space} + (({at}) & -{alignment}))"

    kind, size = rng.choice(list(TYPES.items()))
    count, word = rng.choice([2, 3, 4, 6, 8, 12, 16, 23]), rng.choice(["int", "unsigned"])
    statement = rng.choice(
        [
            f"{{ {kind} x; __builtin_memcpy(&x, {place(size)}, {size}); h += x; }}",
            f"h ^= *({kind} *){place(size, size)};",
            f"{{ {kind} x = h; __builtin_memcpy({place(size)}, &x, {size}); }}",
            f"__builtin_memmove({place(count)}, {place(count)}, {count});",
            f"{{ pair x = {{*(short *){place(2, 2)}, *(signed char *){place(1)}}}; h += __builtin_bit_cast(int, x); }}",
            f"h += __atomic_{rng.choice(ATOMICS)}(({word} *){place(4, 4, ['local', 'global', 'any'])}, h, 0);",
            f"h += __atomic_{rng.choice(ATOMICS)}((int64_t *)({rng.choice(['local', 'global'])} + (h & 56)), -h, 5);",
            "any = h % 3 == 0 ? own : h % 3 == 1 ? local : global;",
        ]
    )
    return f"{rng.choice(['', '', 'if (h & 64) '])}{statement} h = h * 2654435761u + (h >> 13);"


def program(seed: int, statements: int) -> str:
    rng = random.Random(seed)
    body = "\n".join(random_statement(rng) for _ in range(statements))
    return f"""
    typedef short pair __attribute__((ext_vector_type(2)));
    __device__ static inline void work(char *global, char *local, unsigned h) {{
      alignas(16) char own[{BYTES}];
      char *any = h & 1 ? own : local;
      for (int i = 0; i < {BYTES}; i++) own[i] = global[i] + 1, local[i] = global[i] + 2;
      {body}
      for (int i = 0; i < {BYTES}; i++) global[i] += 3 * own[i] + 5 * local[i] + (h >> i % 24);
    }}
    """


def on_host(source, memory, folder):
    entry = f"""extern "C" void run(char *memory) {{
      alignas(16) char local[{BYTES}];
      for (int i = 0; i < {ITEMS}; i++) work(memory + i * {BYTES}, local, i * 40503);
    }}"""
    command = ["clang-22", "-O1", "-w", "-shared", "-fPIC", "-nostdlib", "-fno-strict-aliasing", "-D__device__="]
    library = folder / "host.so"
    subprocess.run(
        [*command, "-include", "stdint.h", "-x", "c++", "-", "-o", library], input=source + entry, text=True, check=True
    )
    result = memory.copy()
    ctypes.CDLL(str(library)).run(ctypes.c_void_p(result.ctypes.data))
    return result


def check(arch, level, seed, folder, engines=("jit", "numpy"), statements=30):
    source, memory = program(seed, statements), np.random.default_rng(seed).integers(0, 256, (ITEMS, BYTES), np.uint8)
    entry = f"""KERNEL k(char *memory) {{
      alignas(16) __shared__ char local[{ITEMS}][{BYTES}];
      work(memory + ITEM * {BYTES}, local[ITEM], ITEM * 40503);
    }}"""
    kernel = roc_vm.load(build_hip(source + entry, arch, f"-O{level}", "-fno-strict-aliasing"))["k"]
    expected = on_host(source, memory, folder)
    for engine in engines:
        result = memory.copy()
        kernel.launch(grid=1, block=ITEMS, args=[result], engine=engine, timeout=60)
        assert (result == expected).all(), engine


@pytest.mark.parametrize(("seed", "arch"), list(enumerate(TEN))[1::2])
def test_random_accesses_agree_with_the_host(seed, arch, tmp_path):
    check(arch, 2, seed, tmp_path)
