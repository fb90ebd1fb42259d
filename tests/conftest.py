import gc
import os
import tempfile

# Set before JAX is imported. All workers and their processes share the first one's folder.
_cache = tempfile.TemporaryDirectory()
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _cache.name)
os.environ.setdefault("FACESR_TEST_MODELS", _cache.name)
os.environ |= {
    "JAX_PLATFORMS": "cpu",
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",
    "OPENBLAS_NUM_THREADS": "1",  # Idle threads spin, and take the other worker's core.
    "OMP_NUM_THREADS": "1",
    "JAX_CPU_ENABLE_ASYNC_DISPATCH": "0",
}
# With a worker for each core, more threads would only take turns, and cost a tenth of the time.
_cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
if os.environ.get("PYTEST_XDIST_WORKER_COUNT") == str(len(_cores)):
    os.sched_setaffinity(0, [_cores[int(os.environ["PYTEST_XDIST_WORKER"][2:]) % len(_cores)]])
# The tests' arrays are tiny, so nearly all of their time is compilation.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1 "
    "--xla_backend_extra_options=xla_cpu_disable_tiled_emitter=1,xla_cpu_disable_loop_unrolling=1"
)

import numpy as np  # noqa: E402
import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

settings.register_profile("quick", max_examples=8, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    # Tracing makes millions of objects, and few of them are garbage.
    gc.set_threshold(1_000_000)


def pytest_sessionfinish():
    gc.freeze()  # Searching all that is left for garbage, again and again, takes seconds.


def pytest_unconfigure():
    _cache.cleanup()


@pytest.fixture(autouse=True)
def small_canvases(request, monkeypatch):
    """Most crops here are tiny, and the network would spend its time on the empty canvas."""
    if "real_canvases" not in request.keywords:
        monkeypatch.setattr("facesr_jax.pipeline.crops._SIDES", (24, 48, 80, 160, 256))


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(params=["cpu", "cuda"])
def platform(request):
    """Trace the program for a CPU, and then the one for accelerators. Both run here."""
    from facesr_jax.kernels import targeting

    with targeting([request.param]):
        yield request.param


@pytest.fixture
def facesr(capsys):
    """Run the command in this process; return its exit status, output and messages."""
    from facesr_jax.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return run
