"""Reasons, in many wordings, against the facts of a few machines. The expected verdicts are model-labelled."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from orchestrator.audit.claims import check_meanings, judge
from orchestrator.config.suites import built_in_suites, load_suite
from orchestrator.model.errors import BadInput
from orchestrator.model.expectations import Meaning, Skips
from tests.support.payload import results, run_job

HOPPER = {
    "name": "NVIDIA H100 PCIe",
    "compute_capability": "9.0",
    "memory_mib": 81000,
    "attributes": {"memory_pools_supported": 1, "cooperative_launch": 1, "pageable_memory_access": 0},
}
TURING = {"name": "Tesla T4", "compute_capability": "7.5", "memory_mib": 15000}
FACTS = {
    "os": "linux",
    "arch": "x86_64",
    "python": "3.12.1",
    "simulator": False,
    "gpus": [HOPPER],
    "driver": "580.65.06",
    "driver_cuda": "13.0",
    "libraries": {"nvrtc": {"version": "13.0"}, "nvJitLink": {"version": "13.0"}, "nvvm": {}, "cufile": None},
    "binaries": {"nvcc": True, "nvdisasm": True, "cuobjdump": False},
    "packages": {
        "cuda-bindings": "13.3.0",
        "cupy-cuda13x": "14.1.0",
        "numpy": "2.3.1",
        "nvidia-cudnn-cu13": "9.12.0.46",
        "wheel": "0.45",
        "python-magic": "0.4",
        "pyyaml": "6.0",
        "torch": "2.9.0+cu130",
    },
    "env": {"CUDA_HOME": "/opt/cuda", "CUDA_PATH": None, "RUN_SLOW": "0"},
}
SIMULATOR = FACTS | {"simulator": True, "gpus": [], "driver": None, "driver_cuda": None}

CONTRADICTED = """
    the kernel needs compute capability 8.0
    CC >= 9.0 is required for bulk copies
    Async barriers want more (requires sm_80 or newer)
    GPU lacks the copy engine (needs compute capability 9.0+)
    needs an Ampere or later card
    needs Hopper (sm_90+) hardware
    only runs on devices with SM >= 75
    wgmma needs sm_90a
    not supported on pre-Volta GPUs
    compute capability is lower than 7.0
    needs an H100
    only applies to Ampere and later
    Missing optional dependency 'numpy'. Use pip to install it.
    no GPU was detected, skipping
    no devices found
    missing CUDA device
    Skipping this test because CUDA is unavailable
    needs 24 GiB of GPU memory
    the GPU doesn't support cooperative launch
    memory pools are unsupported on this device
    needs NVIDIA driver 550 or later
    driver too old (needs 12.4)
    graph updates need CUDA 12.4 or newer (found 12.1)
    CUDA version must be at least 12020
    supported since CUDA 11.4
    not implemented before CUDA 12.2
    libnvrtc.so could not be loaded
    nvJitLink missing or too old (< 12.4)
    NVRTC 12.6+ is needed
    linking is not possible without nvJitLink
    could not import 'yaml': No module named 'yaml'
    Skipped: could not import 'cupy': cannot import name 'x'
    module 'numpy' has __version__ '1.26.4', required is: '2.1'
    PyTorch isn't installed
    needs torch>=2.4 and numpy
    the CuPy version is older than 13
    nvcc is not on the PATH
    Linux-only test
    only supported on Linux and macOS
    doesn't work on Windows
    skipped on aarch64
    needs Python 3.11 or later
    CUDA_HOME is unset
    CUDA_HOME or CUDA_PATH must be set
    neither CUDA_HOME nor CUDA_PATH is set
    no GPU or cupy is not installed
    streams are not supported in the simulator
    insufficient compute capability (need >= 8.0)
    compute capability 7.0 is too low, need 8.0
    compute capability 7.5 is less than required 9.0
    minimum compute capability is 7.0
    bulk copies are available on Hopper and newer
    requires: numpy>=1.7
    $CUDA_HOME is undefined
    unsupported platform: win32
    Windows does not support fork
    needs nvcc to build the helper
    needs CC 8.0+ to use async copies
    the scan kernel hangs on ROCm
    HIP has no cooperative scan
    Intel XPU lacks this intrinsic
    rounding differs on MI300: one ulp off
    needs a CUDA or ROCm device
    Windows: the pipe is opened differently
    on macOS, the loader caches handles
    macOS uses another loader
    needs a GPU with FP8 and TMA support
    this GPU doesn't support bfloat16
    TMA is unavailable
    the scan (two-pass) needs sm_80+ for BF16
    not supported on Blackwell
    needs an A100
    CUDA 11 is unsupported
    Python 3.9 is not supported
    PyTorch < 2.2 has no such hook
    needs a CUDA-enabled PyTorch
    YAML is missing
    needs numpy (pip install --no-deps numpy)
    needs torch 2.5.0.dev1 or later
    needs python-magic
    cuDNN 9.1+ is needed
    the scan only supports SM80/90
    only runs on compute capability 8.6, 9.0 or 10.0
    needs an SM90a-capable host
    only Ampere or newer GPUs support this layout
    the scan does not support SM120/SM121
    the scan gives wrong sums on B200
    Turing lacks the copy engine
    the GPU is not Hopper
    should be run on a GPU
    fails without a GPU
    the hook was added in PyTorch 2.4
    needs a newer NumPy (>= 2.1)
    Python 3.14 is not supported yet
    NPU rounding problem
    no CUDA or ROCm device found
    unsupported on MTIA
    hangs on Jetson
    not supported outside Linux
    the scan fails on V100 or older when the input is long
    needs Hopper (the scan uses bulk copies)
    memory pools are not supported on device 0
    too slow with the CPU accelerator
"""
CONFIRMED = """
    needs Blackwell
    needs sm_100+
    needs tensor memory (Blackwell or later)
    not enough GPU memory (100 GB needed)
    the driver does not support CUDA 13.2
    this test is for pre-Ampere GPUs
    broken on Hopper
    needs two or more GPUs with NVLink
    only one GPU found
    not enough GPUs
    torch.cuda.device_count() < 2
    multi-GPU is not supported
    needs GPUs with peer access
    needs a GPU with 120 GB of memory
    needs pageable memory access
    needs a device that doesn't support memory pools
    the device supports memory pools; nothing to fall back from
    needs CUDA 13.1 or later
    needs CUDA driver 13.2+ (current driver: 13.0)
    needs CUDA 12.x
    needs driver >= 590
    libcufile not found
    NVVM is present; the test covers the fallback
    the nvdisasm warning is only shown when it is missing
    needs cupy to be absent
    could not import 'pyglet': No module named 'pyglet'
    could not import 'cupy': No module named 'fastrlock'
    Skipping demo.py due to missing package requirement: numpy, pyglet
    needs numpy < 2
    needs nvcc and cuobjdump
    Windows only
    ROCm only
    needs a 4-GPU node
    needs 2x H100
    needs an even number of GPUs
    needs an XPU
    needs NVFP4 support
    not supported on Linux
    set CUDA_PATH to run this test
    needs RUN_SLOW=1
    only works on the simulator
    only check the error for what is unsupported in the simulator
"""
NOT_CONTRADICTED = """
    GDS is not configured (requires Linux)
    needs CUDA 12
    needs CUDA 11.8 or 12.1
    needs CUDA 12.0 to 12.4
    needs CUDA >= 12.0 and < 13.0
    needs CUDA graphs
    needs NVRTC 13.0.88
    needs NVVM 12.0+
    needs Volta or Turing
    needs sm_70 to sm_80
    needs CUDA 11.0 to CUDA 12.4
    needs NVRTC to emit tile IR
    needs the GPU to itself
    the GPU is required to be idle
    only works on sm_80
    fails on CUDA 12.4
    needs a GPU with NVLink
    needs a GPU (AMD)
    needs a GPU for each rank
    needs 16 GB of memory
    not enough GPU memory (need 20 GB)
    needs NVLink (Ampere+)
    needs 40 GB of free GPU memory
    no GPU memory left
    no GPU needed
    missing device
    not a device
    no devices to compare
    device is not set
    does not require a GPU
    flaky; needs a GPU
    needs torch with NCCL
    needs torch nightly
    needs numpy 1.26
    numpy<2
    no numpy equivalent
    not implemented in NumPy
    NVRTC does not support this option
    NVVM bindings are not available
    nvJitLink needs LTO input
    nvcc found but it failed to compile
    only runs under nvcc
    cupy is not installed or too old
    could not import 'cupy.cuda.nccl': No module named 'cupy.cuda.nccl'
    could not import 'cupy': libcublas.so.13: cannot open shared object file
    module 'numpy' has __version__ None, required is: '2.1'
    not supported on WSL or Windows
    needs Linux kernel 6.1
    RUN_SLOW is not enabled
    checks the message shown if CUDA is not available
    this works in the simulator
    the kernel needs fp16
    bf16 is not supported
    FP8 is not available for this layout
    TMA is not supported for odd strides
    overlapping windows are not supported
    reproduces a bug on Windows
    hangs on Windows and in containers
    we are not on ROCm
    ROCm kernels were not built
    not supported under MPS
    CUDA 13.1 is unsupported
    needs wheel
    this machine does not support SM100
    nvcc does not support SM120
    SM100 is not supported
    OOM on B200
    torch.float8_e5m2 is unavailable
    not supported on CPU
    ROCm init failed
    skipping ROCm tests
    a regression was introduced in PyTorch 2.4
    needs a GPU (uses sm_100 instructions)
    the Triton version is older than 3.3
"""


def lines(table):
    return [line.strip() for line in table.strip().splitlines()]


def verdict(reason, facts=FACTS):
    return judge(reason, facts, Skips()).verdict


@pytest.mark.parametrize("reason", lines(CONTRADICTED))
def test_false_reason_is_contradicted_with_its_fact(reason):
    judgement = judge(reason, FACTS, Skips())
    assert judgement.verdict == "contradicted"
    assert judgement.claim and judgement.fact and judgement.unlock is None


@pytest.mark.parametrize("reason", lines(CONFIRMED))
def test_true_reason_is_confirmed_with_its_unlock(reason):
    judgement = judge(reason, FACTS, Skips())
    assert judgement.verdict == "confirmed"
    assert judgement.claim and judgement.fact and judgement.unlock


@pytest.mark.parametrize("reason", lines(NOT_CONTRADICTED))
def test_reason_that_may_be_true_is_not_contradicted(reason):
    assert verdict(reason) != "contradicted"


def test_without_facts_everything_is_unknown():
    assert {verdict(reason, {}) for reason in lines(CONTRADICTED) + lines(CONFIRMED)} == {"unknown"}


@pytest.mark.parametrize(
    ("reason", "change", "expected"),
    [
        ("needs CC 8.0+", {"gpus": [HOPPER, TURING]}, "confirmed"),
        ("needs CC 8.0+", {"gpus": [HOPPER, {"name": "unknown"}]}, "unknown"),
        ("needs CC 8.0+", {"gpus": []}, "confirmed"),
        ("compute capability is below 8.0", {"gpus": []}, "unknown"),
        ("broken on Hopper", {"gpus": []}, "unknown"),
        ("the CUDA runtime is missing", {"libraries": {"cudart": {}}}, "contradicted"),
        ("wrong sums on SM100", {"gpus": [{"compute_capability": "12.0"}]}, "unknown"),
        ("Ampere lacks the copy engine", {"gpus": [TURING]}, "unknown"),
        ("not enough GPUs", {"gpus": [HOPPER] * 2}, "unknown"),
        ("not enough CUDA devices: need 2, have 1", {"gpus": [HOPPER] * 2}, "contradicted"),
        ("insufficient number of GPUs (4 required)", {"gpus": [HOPPER] * 2}, "confirmed"),
        ("only 1 GPU available, need 2", {"gpus": [HOPPER] * 2}, "contradicted"),
        ("not supported on WSL", {"wsl": False}, "contradicted"),
        ("not supported on WSL", {"wsl": True}, "confirmed"),
        ("not supported on WSL", {"wsl": False, "os": "windows"}, "unknown"),
        ("not supported on Windows", {"wsl": True}, "unknown"),
        ("Linux only", {"wsl": True}, "unknown"),
        ("needs Hopper", {"gpus": [{"compute_capability": "10.0"}]}, "unknown"),
        ("needs 2 GPUs", {"gpus": [HOPPER] * 4}, "contradicted"),
        ("needs 2 GPUs with peer access", {"gpus": [HOPPER] * 2}, "unknown"),
        ("needs two different CCs", {"gpus": [HOPPER] * 2}, "confirmed"),
        ("needs two different CCs", {"gpus": [HOPPER, TURING]}, "contradicted"),
        ("needs CUDA 13.0+", {"driver_cuda": "12.9"}, "confirmed"),
        ("needs CUDA 13.0+", {"driver_cuda": None}, "unknown"),
        ("needs CUDA 13.0+", {"packages": {"cuda-bindings": "12.9.1"}}, "confirmed"),
        ("needs CUDA toolkit 13.0+", {"driver_cuda": "12.9"}, "contradicted"),
        ("needs a conda toolkit", {"libraries": {"nvvm": {"found_via": "CUDA_PATH"}}}, "confirmed"),
        ("needs a conda toolkit", {"libraries": {"nvvm": {"found_via": "conda"}}}, "contradicted"),
        ("could not import 'magic'", {}, "unknown"),
        ("could not import 'tkinter'", {}, "unknown"),
        ("cuFFT is not available", {}, "unknown"),
        ("needs two CUDA devices", {"gpus": [HOPPER] * 8}, "contradicted"),
        ("needs a pair of Hopper GPUs", {"gpus": [HOPPER] * 8}, "contradicted"),
        ("needs sixteen GPUs", {"gpus": [HOPPER] * 8}, "confirmed"),
        ("needs exactly two GPUs", {"gpus": [HOPPER] * 8}, "confirmed"),
        ("needs FP8 support", {"gpus": [TURING]}, "confirmed"),
        ("needs FP8 support", {"gpus": [{"compute_capability": "8.9"}]}, "unknown"),
        ("broken on ROCm", {"binaries": {"hipcc": True}}, "unknown"),
        ("broken on ROCm", {"packages": {"torch": "2.9.0+rocm6.4"}}, "unknown"),
        ("broken on ROCm", {"gpus": []}, "unknown"),
        ("broken on ROCm", {"gpus": [], "binaries": {"hipcc": False, "rocminfo": False}}, "contradicted"),
    ],
)
def test_every_reading_counts(reason, change, expected):
    assert verdict(reason, FACTS | change) == expected


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("needs compute capability 8.0+", "unknown"),
        ("needs CUDA 12.0+", "unknown"),
        ("NVRTC is missing", "unknown"),
        ("no GPU", "unknown"),
        ("the simulator doesn't compile", "confirmed"),
        ("this works in the simulator", "confirmed"),
        ("only float32 is supported in the simulator", "confirmed"),
        ("only works on the simulator", "contradicted"),
        ("numpy is not installed", "contradicted"),
    ],
)
def test_on_the_simulator(reason, expected):
    assert verdict(reason, SIMULATOR) == expected


@pytest.mark.parametrize(
    ("reason", "condition", "expected"),
    [
        ("needs sm_80", "capability != (8, 0)", "confirmed"),
        ("needs sm_80", "not (torch.cuda.get_device_capability()[0] == 8)", "confirmed"),
        ("needs sm_80", "cc not in [(8, 0), (8, 6)]", "confirmed"),
        ("needs sm_80", "wide and level() != (8, 0)", "unknown"),
        ("needs sm_80", "(8, 0) > capability", "contradicted"),
        ("needs sm_90", "capability != (9, 0)", "contradicted"),
        ("needs a GPU", "not has_gpu()", "contradicted"),
        ("needs a GPU", "status != 0", "contradicted"),
        ("needs a GPU", "not valid (", "contradicted"),
        ("needs a GPU", "device == 'cpu'", "unknown"),
        ("needs a GPU", "not has_gpu() or size > 4", "unknown"),
        ("needs a GPU", "x or " * 100 + "x", "unknown"),
        ("needs a GPU", "not torch.cuda.is_available() or torch.cuda.device_count() < 2", "confirmed"),
        ("Linux only", "sys.platform.startswith('linux')", "contradicted"),
        ("no can do", "os.name == 'nt' or torch.version.hip is not None", "contradicted"),
        ("no can do", "not is_sm_at_least_89()", "contradicted"),
        ("no can do", "not SM100OrLater", "unknown"),
        ("no can do", "not torch_version_at_least('2.8.0.dev')", "contradicted"),
        ("needs sm_80", "not (8, 0) <= capability < (9, 0)", "confirmed"),
        ("no can do", "cc < (8, 0)", "unknown"),
        ("needs PyTorch 1.9", "torch_version < Version('1.9')", "contradicted"),
    ],
)
def test_condition_is_read_with_the_words(reason, condition, expected):
    assert judge(reason, FACTS, Skips(), condition).verdict == expected


GUARDED = """
    import unittest, pytest
    from marks import needs_level
    LEVEL = 9
    @pytest.mark.skipif(LEVEL < 1, reason="other")
    @pytest.mark.skipif(LEVEL != 8, reason=f"level {LEVEL}")
    def test_mark(): pass
    @needs_level
    def test_named(): pass
    def test_call():
        if LEVEL:
            if LEVEL < 5: pass
            else: pytest.skip("high")
    def test_helper():
        if LEVEL: pytest.importorskip("no_such_module")
    def test_passes(): pass
    @unittest.skipUnless(LEVEL == 8, "eight")
    class TestU(unittest.TestCase):
        def test_class(self): pass
"""


def test_a_job_records_the_condition_of_each_skip(tmp_path):
    files = {
        "marks.py": "import pytest\nneeds_level = pytest.mark.skipif(2 > 1, reason='named')",
        "test_a.py": GUARDED,
        "test_b.py": "import pytest\nif 3 > 1: pytest.skip('all', allow_module_level=True)",
    }
    found = results(run_job(tmp_path, files))
    assert {name: result.work and result.work.condition for name, result in found.items()} == {
        "test_mark": "LEVEL != 8",
        "test_named": "2 > 1",
        "test_call": "LEVEL and (not LEVEL < 5)",
        "test_helper": None,
        "test_passes": None,
        "TestU::test_class": "not (LEVEL == 8)",
        "test_b.py": "3 > 1",
    }


@pytest.mark.parametrize("facts", [FACTS, {}])
def test_like_reasons_share_an_unlock(facts):
    reasons = ["needs 2+ GPUs", "needs more than one CUDA device", "multi-GPU only", "fewer than two GPUs found"]
    assert {judge(reason, facts, Skips()).unlock for reason in reasons} == {"a second GPU"}


def test_judgement_reads_as_sentences():
    judgement = judge("needs sm_90 or newer", FACTS, Skips())
    assert judgement.claim == "compute capability is below 9.0"
    assert judgement.fact == "NVIDIA H100 PCIe has compute capability 9.0"


def test_declared_meanings_come_first():
    skips = Skips(
        meaning=(
            Meaning(reason="headers *", needs="CUDA_HOME or CUDA_PATH"),
            Meaning(reason="needs a GPU", inapplicable="Not ported"),
        )
    )
    headers = judge("headers wanted", FACTS, skips)
    assert (headers.verdict, headers.declared, headers.inapplicable) == ("contradicted", True, False)
    unset = FACTS | {"env": {"CUDA_HOME": None, "CUDA_PATH": None}}
    assert judge("headers wanted", unset, skips).unlock == "CUDA_HOME set or CUDA_PATH set"
    ported = judge("needs a GPU", FACTS, skips)
    assert (ported.verdict, ported.declared, ported.inapplicable) == ("unknown", True, True)


@pytest.mark.parametrize("fields", [{}, {"needs": "a GPU", "inapplicable": "never"}, {"needs": " "}])
def test_meaning_has_exactly_one_sense(fields):
    with pytest.raises(ValidationError):
        Meaning(reason="x", **fields)


@pytest.mark.parametrize("needs", ["package frob >= 1.2", "binary frob", "$CI", "no nvJitLink", "Linux and 2 GPUs"])
def test_readable_needs_is_accepted(needs):
    skips = Skips(meaning=(Meaning(reason="x", needs=needs),))
    check_meanings(skips, "suite.toml")
    assert judge("x", {}, skips).unlock


@pytest.mark.parametrize("needs", ["good luck", "2 GPUs with NVLink", "Linux and CC 9.0 or 2 GPUs"])
def test_unreadable_needs_is_refused(needs):
    with pytest.raises(BadInput, match=rf"suite\.toml.*{needs}"):
        check_meanings(Skips(meaning=(Meaning(reason="x", needs=needs),)), "suite.toml")


@pytest.mark.parametrize("name", built_in_suites())
def test_built_in_meanings_are_readable(name, tmp_path):
    check_meanings(load_suite(name, tmp_path).skips, name)


@pytest.mark.parametrize(("wsl", "expected"), [(False, "contradicted"), (True, "confirmed")])
def test_cuda_cores_ipc_helper_is_caught_without_history(wsl, expected, tmp_path):
    facts = FACTS | {"wsl": wsl, "gpus": [HOPPER | {"attributes": {"mempool_supported_handle_types": 9}}]}
    reason = "Driver rejects IPC-enabled mempool creation on this platform"
    assert judge(reason, facts, load_suite("cuda_core", tmp_path).skips).verdict == expected


def test_only_the_start_of_a_long_reason_is_read():
    assert verdict("needs 2 GPUs: " + "x " * 500_000) == "confirmed"
    assert verdict("needs a GPU; see " + "x " * 500_000) == "unknown"


WORDS = sorted({word for table in (CONTRADICTED, CONFIRMED, NOT_CONTRADICTED) for word in table.split()})


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from([*WORDS, "\ue000", "\n", "0", "İ"]) | st.text(max_size=3), max_size=12).map(" ".join))
def test_any_text_gets_a_verdict_and_none_without_facts(reason):
    judgement = judge(reason, FACTS, Skips())
    assert judgement.verdict == "unknown" or judgement.fact
    assert verdict(reason, {}) == "unknown"
