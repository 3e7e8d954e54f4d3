import gc
import os
import signal
import tempfile

import jax
import pandas as pd
import pytest
from hypothesis import settings

from jaxfa.datasets import HOLZINGER_SWINEFORD
from jaxfa.engine import allowance, compiler
from tests.helpers import DATA

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """All processes share compiled code, by default in a folder that ends with the run."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    gc.set_threshold(100_000, 20, 50)  # tracing makes many objects, and little garbage
    if hasattr(config, "workerinput"):
        return
    folder = tempfile.TemporaryDirectory(prefix="jaxfa-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ["XDG_CACHE_HOME"] = folder.name
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", folder.name)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    # Most of the suite's time is compiling, and little is running.
    flags = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    flags += " --xla_cpu_parallel_codegen_split_count=1"
    flags += " --xla_cpu_use_fusion_emitters=false" * (jax.__version_info__ < (0, 11))
    os.environ.setdefault("XLA_FLAGS", flags)
    os.environ["MPLBACKEND"] = "agg"
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the workers keep every core busy already


@pytest.fixture(autouse=True)
def fresh_allowance():
    """So that earlier tests do not decide whether a single fit runs in NumPy."""
    allowance.spent.clear()


@pytest.fixture
def optimised(monkeypatch):
    """For a test whose solvers run for longer than they compile."""
    usual, level = compiler.options_for, {"xla_backend_optimization_level": 1}
    monkeypatch.setattr(
        compiler, "options_for", lambda layout: usual(layout) | (level if layout.iterative else {})
    )


@pytest.fixture(scope="session")
def school():
    return pd.read_csv(HOLZINGER_SWINEFORD)


@pytest.fixture
def hs(school):
    """Holzinger and Swineford's nine tests."""
    return school.loc[:, "x1":"x9"].copy()


@pytest.fixture
def hs_missing():
    return pd.read_csv(DATA / "hs1939_missing.csv")
