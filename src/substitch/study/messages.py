"""Formatting of user-supplied names in problem messages."""

from collections.abc import Iterable

from substitch.formats.names import format_list, quote_text


def quote_names(names: Iterable[str], conjunction: str = "and", *, max_items: int = 12) -> str:
    """Return `names` quoted and joined, such as '"a", "b" or "c"'."""
    return format_list([quote_text(name) for name in names], conjunction, max_items=max_items)
