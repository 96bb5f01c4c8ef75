"""Producing the items of an iterator in a background thread."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice


def prefetch_items[Item](items: Iterator[Item], batch_size: int) -> Iterator[Item]:
    """Yield `items`, while another thread produces the next `batch_size` of them."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(lambda: list(islice(items, batch_size)))
        while batch := future.result():
            future = executor.submit(lambda: list(islice(items, batch_size)))
            yield from batch
