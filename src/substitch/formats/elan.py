"""ELAN's `.eaf` files. Times are milliseconds, relative to the video's `TIME_ORIGIN`."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from substitch.core.errors import InputError, Problem
from substitch.formats.documents import MAX_DEPTH, REEXPORT_REMEDY
from substitch.formats.label_set import LabelSet, RawAnnotation, TierValue
from substitch.formats.names import quote_text
from substitch.formats.video_names import normalize_path


def is_supported(root: Element) -> bool:
    """Return whether `root` is an ELAN document."""
    return root.tag == "ANNOTATION_DOCUMENT"


def read_labels(root: Element, file: Path) -> Iterator[LabelSet]:
    """Yield a label set for each annotator. A reference inherits its parent's times and rater."""
    for header in root.iterfind("HEADER"):
        if (units := header.get("TIME_UNITS", "milliseconds")) != "milliseconds":
            message = f"TIME_UNITS is {quote_text(units)}, and only milliseconds can be read."
            raise InputError(message, "Open it in a current ELAN, and save it again.", file)
    video, origin_ms = _read_media(root, file)
    slot_times_s = {
        slot.get("TIME_SLOT_ID"): (_parse_milliseconds(text, file) + origin_ms) / 1000
        for slot in root.iterfind("TIME_ORDER/TIME_SLOT")
        if (text := slot.get("TIME_VALUE")) is not None
    }
    tiers = {node: tier for tier in root.iterfind("TIER") for node in tier.iterfind("ANNOTATION/*")}
    nodes_by_id = {node.get("ANNOTATION_ID"): node for node in tiers}
    child_counts = Counter((tier, node.get("ANNOTATION_REF")) for node, tier in tiers.items())
    label_sets: dict[str, LabelSet] = {}
    for node, tier in tiers.items():
        name = tier.get("TIER_ID", "")
        location = f"tier {quote_text(name)}, annotation {node.get('ANNOTATION_ID', '')}"
        *references, aligned = _resolve_references(node, nodes_by_id, file, location)
        start, end = (slot_times_s.get(aligned.get(f"TIME_SLOT_REF{n}")) for n in (1, 2))
        is_subdivided = any(child_counts[tiers[r], r.get("ANNOTATION_REF")] > 1 for r in references)
        problem = None
        if start is None or end is None or is_subdivided:
            message = "The annotation has no times of its own."
            problem = Problem(message, "Align it with the video in ELAN.", file, location)
        rater = tiers[aligned].get("ANNOTATOR", "").strip()
        values = (TierValue(name, node.findtext("ANNOTATION_VALUE", "").strip()),)
        label_set = label_sets.setdefault(rater, LabelSet(file, video, rater))
        label_set.annotations.append(RawAnnotation(start or 0, end or 0, values, location, problem))
    yield from label_sets.values() or [LabelSet(file, video)]


def _resolve_references(
    node: Element, nodes_by_id: dict[str | None, Element], file: Path, location: str
) -> list[Element]:
    """Return `node` and its ancestors, ending with the time-aligned annotation."""
    chain = [node]
    while chain[-1].tag == "REF_ANNOTATION":
        parent = nodes_by_id.get(chain[-1].get("ANNOTATION_REF"))
        if parent is None or len(chain) > MAX_DEPTH:
            message = "The annotation refers to itself, or to one that is not in the file."
            raise InputError(message, REEXPORT_REMEDY, file, location)
        chain.append(parent)
    return chain


def _read_media(root: Element, file: Path) -> tuple[str, int]:
    """Return the path and origin in ms of the first linked video, or else the first audio file."""
    if not (descriptors := root.findall("HEADER/MEDIA_DESCRIPTOR")):
        return "", 0
    media = min(descriptors, key=lambda item: item.get("MIME_TYPE", "").startswith("audio"))
    url = media.get("RELATIVE_MEDIA_URL") or media.get("MEDIA_URL", "")
    path = normalize_path(url) if "://" in url else unquote(normalize_path(url))
    return path, _parse_milliseconds(media.get("TIME_ORIGIN", "0"), file)


def _parse_milliseconds(text: str, file: Path) -> int:
    if not re.fullmatch(r"-?\d{1,12}", text.strip()):
        raise InputError(f"{quote_text(text)} is not in milliseconds.", REEXPORT_REMEDY, file)
    return int(text)
