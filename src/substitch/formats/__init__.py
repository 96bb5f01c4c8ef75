"""Readers and writers of label files and tables.

Reading has five stages, and only the first depends on the format:

1. `registry.read_export` detects the format, and its reader returns `LabelSet`s of
   `RawAnnotation`s, in the tool's time unit and with the lab's names.
2. `interpretation.interpret_annotations` maps the annotations to phases and scores.
3. `timebase.convert_to_seconds` converts their times to seconds in the study's video.
4. `sampling.join_sampled_labels` joins per-frame labels into sub-stitches.
5. `bounds.check_bounds` and `bounds.resolve_overlaps` validate the intervals.

To add a label format:

1. Write a module that implements a protocol in `registry`: `DocumentReader` for JSON or XML
   (see `elan`), or `TableReader` for CSV and XLSX (see `labels_csv`). Return one `LabelSet` per
   video and rater, with half-open intervals from 0 and a `Timebase` that gives their unit. Pass
   names through as `TierValue`s. Raise `InputError` with the file, location and remedy.
2. Append the module to `registry.JSON_READERS`, `XML_READERS` or `TABLE_READERS`; the first match
   is used. Add any new suffix to `SUFFIXES`, and the tool's name to `_build_unrecognized_error`.
3. Add an example to `EXPORTS` in tests/label_examples.py, which the reader, corruption and study
   tests all iterate over, and add a section to docs/formats.md.
"""
