"""The rule by which uploads join the recordings of recordings.csv."""

from collections.abc import Container, Iterable
from dataclasses import replace

from substitch.core.attempt import AttemptRecord
from substitch.repository.participants import Participants


def merge_uploads(
    uploads: Iterable[AttemptRecord],
    participants: Participants,
    roster_surgeons: Iterable[str],
    roster_digests: Container[str | None],
) -> list[AttemptRecord]:
    """Return the uploads that are neither withdrawn nor already in the roster.

    Each surgeon's name is spelt as declared, or as in the roster, or as in their earliest upload.
    """
    spellings = {participants.get_key(name): name for name in roster_surgeons}
    merged = []
    for upload in uploads:
        if not (
            upload.digest in roster_digests
            or participants.excludes(surgeon=upload.surgeon, digest=upload.digest)
        ):
            name = participants.resolve_alias(upload.surgeon)
            name = spellings.setdefault(participants.get_key(name), name)
            merged.append(upload if name == upload.surgeon else replace(upload, surgeon=name))
    return merged
