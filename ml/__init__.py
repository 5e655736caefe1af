"""The science of CTQA: arrays and dataclasses in, frozen dataclasses out, no Django."""

import os

import numpy  # noqa: F401  (loads the BLAS that is limited below)
from threadpoolctl import threadpool_limits

# Our arrays are small. Thread pools gain nothing on them, and on a busy machine their waiting
# makes an analysis three times slower.
threadpool_limits(1, user_api="blas")
os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
