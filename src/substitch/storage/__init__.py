"""Atomic writes, the cache, digests, and versioned files with their migrations."""
