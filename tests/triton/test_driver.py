"""The driver's own duties: arguments, targets, autotuning, printing and faults."""

import gc
import json
import subprocess
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

import roc_isa  # noqa: E402
import roc_triton  # noqa: E402
import roc_vm  # noqa: E402
from roc_triton import tensor  # noqa: E402
from tests.support.triton_kernels import add  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")


@pytest.fixture(autouse=True)
def gfx942():
    roc_triton.activate("gfx942", timeout=60)


def added(count=1000, grid=4):
    x, total = np.arange(1000, dtype=np.float32), np.zeros(1000, np.float32)
    return add[(grid,)](tensor(total), tensor(x), tensor(x), count, BLOCK=256), total


def test_each_target_gets_its_own_code_in_one_process():
    for arch in ("gfx942", "gfx1100", "cdna3"):
        roc_triton.activate(arch)
        compiled, total = added()
        assert roc_vm.load(compiled.asm["hsaco"]).arch == roc_isa.get_architecture(arch)
        assert_array_equal(total, 2 * np.arange(1000))


def test_an_empty_grid_runs_nothing():
    assert not added(grid=0)[1].any()


def test_a_store_past_a_tensor_faults():
    with pytest.raises(roc_vm.KernelFault, match="add"):
        added(count=1001)


@triton.jit
def store_scalars(out, pair, flag, wide, half: tl.float16, brain: tl.bfloat16, small: tl.int8, one, nothing):
    tl.store(out, pair[0].to(tl.float64))
    tl.store(out + 1, tl.load(pair[1][0]).to(tl.float64) + pair[1][1])
    tl.store(out + 2, flag.to(tl.float64))
    tl.store(out + 3, wide.to(tl.float64))
    tl.store(out + 4, half.to(tl.float64))
    tl.store(out + 5, brain.to(tl.float64))
    tl.store(out + 6, small.to(tl.float64) + one)


def test_scalars_tuples_and_constants_reach_the_kernel():
    out, brain = np.zeros(7), np.array([1.5], ml_dtypes.bfloat16)
    store_scalars[(1,)](tensor(out), (-7, (tensor(brain), 0.25)), True, -(2**40), 0.5, -3.0, -100, 1, None)
    assert out.tolist() == [-7, 1.75, 1, -(2**40), 0.5, -3, -99]


@triton.jit
def gather(out, table):
    tl.store(out + tl.program_id(0), tl.load(tl.load(table + tl.program_id(0)).to(out.dtype)))


def test_torch_tensors_work_in_place_and_through_tables():
    torch = pytest.importorskip("torch")
    cells = [torch.tensor([value], dtype=torch.bfloat16) for value in (1.5, -2, 8)]
    out = torch.zeros(3, dtype=torch.bfloat16)
    bystanders = torch.ones(2, dtype=torch.cfloat).conj(), torch.eye(2).to_sparse(), torch.ones(2, device="meta")
    gather[(len(bystanders),)](out, torch.tensor([cell.data_ptr() for cell in cells]))
    assert out.tolist() == [1.5, -2, 8]
    with pytest.raises(roc_vm.KernelFault):
        gather[(1,)](out, torch.tensor([1 << 46]))


def test_wrapping_an_array_does_not_keep_it_alive():
    array = np.zeros(8)
    tensor(array[2:])
    reference = weakref.ref(array)
    del array
    gc.collect()
    assert reference() is None


@triton.jit
def double_tile(target, source):
    corner = [tl.program_id(0) * 16, 0]
    target.store(corner, 2 * source.load(corner))


@pytest.mark.parametrize("arch", ["gfx942", "gfx1250"])
def test_tensor_descriptors_from_the_host(arch):
    roc_triton.activate(arch)
    source, target = np.arange(40 * 32, dtype=np.float32).reshape(40, 32), np.zeros((40, 32), np.float32)
    double_tile[(3,)](*(TensorDescriptor.from_tensor(tensor(each[:, :24]), [16, 32]) for each in (target, source)))
    assert_array_equal(target, np.where(np.arange(32) < 24, 2 * source, 0))


@triton.jit
def double_box(target, source):
    corner = [tl.program_id(0) * 2, 0, 0]
    target.store(corner, 2 * source.load(corner))


def test_the_data_mover_takes_descriptors_of_higher_rank():
    roc_triton.activate("gfx1250")
    source, target = np.arange(5 * 3 * 16, dtype=np.int32).reshape(5, 3, 16), np.zeros((5, 3, 16), np.int32)
    double_box[(3,)](*(TensorDescriptor.from_tensor(tensor(each), [2, 4, 16]) for each in (target, source)))
    assert_array_equal(target, 2 * source)


def test_do_bench_gives_a_time():
    assert triton.testing.do_bench(added, warmup=1, rep=1) > 0


@triton.jit(debug=True)
def report(x):
    values = tl.load(x + tl.arange(0, 2))
    tl.device_print("value", values)
    tl.device_assert(values > 0, "must be positive")


@pytest.mark.parametrize("arch", ["gfx942", "gfx1200"])
def test_device_print_and_assert(arch, capsys):
    roc_triton.activate(arch)
    report[(1,)](tensor(np.array([41, 42], np.int32)), num_warps=1)
    assert set(capsys.readouterr().out.splitlines()) == {f"pid (0, 0, 0) idx ({i}) value: {41 + i}" for i in (0, 1)}
    with pytest.raises(roc_vm.KernelFault, match="must be positive"):
        report[(1,)](tensor(np.array([1, -1], np.int32)), num_warps=1)


@triton.jit
def claim(cell):
    tl.store(cell, tl.program_id(0))


def test_a_checked_launch_finds_a_race_and_passes_correct_code():
    cell = tensor(np.zeros(1, np.int32))
    claim[(2,)](cell)
    roc_triton.activate("gfx942", check=True)
    assert_array_equal(added()[1], 2 * np.arange(1000))
    with pytest.raises(roc_vm.KernelFault, match=r"race.*\bcell\b"):
        claim[(2,)](cell)


@triton.jit
def bump(x):
    tl.atomic_add(x + tl.arange(0, 4), 1.0, tl.arange(0, 4) < 3)


def test_a_narrow_atomic_may_touch_the_word_around_a_tensors_edge():
    whole = np.zeros(5, np.float16)
    bump[(7,)](tensor(whole[1:4]))
    assert whole.tolist() == [0, 7, 7, 7, 0]


def test_a_target_that_triton_lacks_is_refused():
    with pytest.raises(roc_isa.Unsupported, match="no back end for gfx1030"):
        roc_triton.activate("gfx1030")


def test_a_later_release_is_refused_only_for_what_it_lacks(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.5.1")
    with pytest.raises(roc_isa.Unsupported, match=r"3\.5\.1 is too old"):
        roc_triton.activate("gfx942")
    monkeypatch.setattr(triton, "__version__", "3.10.0+git1234")
    roc_triton.activate("gfx942")
    assert_array_equal(added()[1], 2 * np.arange(1000))
    monkeypatch.delattr(triton.runtime.autotuner.Autotuner, "_bench")
    with pytest.raises(roc_isa.Unsupported, match=r"Autotuner\._bench, which Triton 3\.10\.0\+git1234 lacks"):
        roc_triton.activate("gfx942")


def test_the_environment_names_the_default_target(monkeypatch):
    monkeypatch.setenv("ROC_ARCH", "gfx1100")
    roc_triton.activate()
    assert added()[0].metadata.arch == "gfx1100"


def test_a_profile_of_each_kernel_is_saved(tmp_path):
    roc_triton.activate("gfx942", profile=tmp_path)
    added(), added()
    (path,) = tmp_path.iterdir()
    assert path.name.startswith("add-gfx942") and json.loads(path.read_text())["launches"] == 2
    with pytest.raises(roc_isa.RocError, match="folder"):
        roc_triton.activate("gfx942", profile=True)


def test_reports_name_the_member_of_a_tuple():
    with pytest.raises(roc_vm.KernelFault, match=r"pair\[1\]\[0\]"):
        nothing = tensor(np.zeros(8, ml_dtypes.bfloat16)[:0])
        store_scalars[(1,)](tensor(np.zeros(7)), (-7, (nothing, 0.25)), True, -(2**40), 0.5, -3.0, -100, 1, None)


def test_one_variable_is_enough_and_torch_is_optional(monkeypatch, pytestconfig):
    monkeypatch.setenv("ROC_TRITON_ARCH", "gfx1100")
    program = """if True:
        import sys
        class NoTorch:
            def find_spec(name, *_):
                if name == "torch":
                    raise ModuleNotFoundError(name, name=name)
        sys.meta_path.insert(0, NoTorch)
        import numpy as np
        from tests.support.triton_kernels import add
        from roc_triton import tensor
        x = tensor(np.arange(1000, dtype=np.float32))
        print(add[(4,)](x, x, x, 1000, BLOCK=256).metadata.arch, x[-1])
    """
    output = subprocess.check_output([sys.executable, "-c", program], cwd=pytestconfig.rootpath, text=True)
    assert output.split() == ["gfx1100", "1998.0"]


@triton.jit
def reach(x, y, shift, count, ACCESS: tl.constexpr):
    items = tl.arange(0, 256)
    if ACCESS == "load":
        tl.store(y + items, tl.load(x + (items + shift), items < count, 1.0))
    elif ACCESS == "store":
        tl.store(x + (items + shift), 1.0, items < count)
    else:
        tl.atomic_add(x + (items + shift), 1.0, items < count)


@pytest.mark.parametrize("access", ["load", "store", "atomic"])
@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1250"])
def test_range_checks_hide_only_masked_lanes(arch, access):
    for engine in "jit", "numpy":
        roc_triton.activate(arch, engine=engine)
        x, y = np.zeros(100, np.float32), np.zeros(256, np.float32)
        reach[(1,)](tensor(x), tensor(y), -3, 0, access)
        reach[(1,)](tensor(x), tensor(y), 3, 97, access)
        assert_array_equal(
            y if access == "load" else x, np.arange(256) >= 97 if access == "load" else np.arange(100) >= 3
        )
        for shift, place in (-3, "12 bytes before x"), (3 << 28 | 3, "out of bounds"):
            with pytest.raises(roc_vm.KernelFault, match=place):
                reach[(1,)](tensor(x), tensor(y), shift, 97, access)
