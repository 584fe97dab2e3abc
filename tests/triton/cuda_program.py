"""Triton with "cuda" tensors. test_cuda.py runs these under `roc exec`, since a process can't give the device back."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import roc_triton
import roc_vm
from tests.support.triton_kernels import add

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")


def doubled(x, count=1000):
    total = torch.zeros(1000, device="cuda")
    add[(4,)](total, x, x, count, BLOCK=256)
    return total.tolist()


def test_the_driver_follows_the_current_device_and_stream():
    driver = triton.runtime.driver.active
    assert driver.get_current_target().arch == "gfx1100"
    assert driver.get_device_interface() is torch.cuda
    properties = driver.utils.get_device_properties(0)
    assert properties["multiprocessor_count"] == torch.cuda.get_device_properties(0).multi_processor_count
    for index in 1, 0:
        with torch.cuda.device(index), torch.cuda.stream(stream := torch.cuda.Stream()):
            assert (driver.get_current_device(), driver.get_current_stream(index)) == (index, stream.cuda_stream)
            assert driver.get_active_torch_device() == torch.device("cuda", index)
            assert doubled(torch.arange(1000.0, device="cuda")) == list(range(0, 2000, 2))


def test_no_other_driver_claims_the_device():
    assert [name for name, each in triton.backends.backends.items() if each.driver.is_active()] == ["roc"]


def test_a_host_tensor_is_refused_unless_it_is_pinned():
    with pytest.raises(ValueError, match=r"Pointer argument \(at 1\) cannot be accessed from Triton \(cpu tensor\?\)"):
        doubled(torch.ones(1000))
    assert doubled(torch.ones(1000).pin_memory()) == [2] * 1000
    assert doubled(torch.ones(0, device="cuda"), count=0) == [0] * 1000


def test_a_fault_names_the_parameter():
    with pytest.raises(roc_vm.KernelFault, match="offset 4000 of total,"):
        doubled(torch.ones(1024, device="cuda"), count=1001)


@triton.jit
def gather(out, table):
    tl.store(out + tl.program_id(0), tl.load(tl.load(table + tl.program_id(0)).to(out.dtype)))


def test_a_table_reaches_live_device_memory_only():
    cells = [torch.tensor([value], device="cuda") for value in (1.5, -2.0, 8.0)]
    out, table = torch.zeros(3, device="cuda"), torch.tensor([cell.data_ptr() for cell in cells], device="cuda")
    gather[(3,)](out, table)
    assert out.tolist() == [1.5, -2, 8]
    cells.pop()
    with pytest.raises(roc_vm.KernelFault, match="use after free"):
        gather[(3,)](out, table)
    host = torch.ones(1)
    with pytest.raises(roc_vm.KernelFault):
        gather[(1,)](out, torch.tensor([host.data_ptr()], device="cuda"))


@triton.jit
def accumulate(target, source, TIMES: tl.constexpr):
    target.store([0, 0], target.load([0, 0]) + TIMES * source.load([0, 0]))


def test_configurations_are_compared_in_device_memory():
    roc_triton.activate(autotune="all")
    target, source = torch.ones(2, 8, 16, dtype=torch.bfloat16, device="cuda")
    descriptors = [TensorDescriptor.from_tensor(each, [8, 16]) for each in (target, source)]
    configs = [triton.Config({"TIMES": times}, num_warps=warps) for times, warps in ((1, 1), (1, 2), (2, 1))]
    triton.autotune(configs[:2], key=[])(accumulate)[(1,)](*descriptors)
    with pytest.raises(roc_triton.AutotuneMismatch, match=r"target differs in 128 of 128 .* 3\.0 and 4\.0,"):
        triton.autotune(configs, key=[])(accumulate)[(1,)](*descriptors)
    assert target.flatten().tolist() == [2] * 128


def test_do_bench_uses_the_devices_events():
    assert triton.testing.do_bench(lambda: doubled(torch.ones(1000, device="cuda")), warmup=1, rep=1) > 0
