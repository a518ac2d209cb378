import numba.core.caching

from vesseltrace.utils.jit import njit


def test_njit_without_writable_cache_directory_compiles_in_memory(monkeypatch):
    def raise_permission_error(_):
        raise PermissionError

    def double_value(value):
        return 2 * value

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", raise_permission_error)
    assert njit(cache=True, nogil=True)(double_value)(21) == 42
