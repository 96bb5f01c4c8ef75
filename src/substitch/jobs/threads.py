"""The environment variables that limit a child process's thread count."""

_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)


def build_thread_environment(thread_count: int) -> dict[str, str]:
    """Return variables that limit every numerical library to `thread_count` threads.

    All are set, because an inherited library-specific variable overrides `OMP_NUM_THREADS`.
    """
    environment = dict.fromkeys(_THREAD_COUNT_VARIABLES, str(thread_count))
    return environment | {"MKL_DOMAIN_NUM_THREADS": f"MKL_DOMAIN_ALL={thread_count}"}
