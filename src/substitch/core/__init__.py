"""Domain types, with no I/O. Imports no other package of Substitch."""
