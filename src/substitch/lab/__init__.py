"""The live state of a served study, and the rules for changing it."""
