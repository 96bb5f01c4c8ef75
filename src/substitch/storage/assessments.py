"""Reading assessment.json."""

from pathlib import Path

from substitch.core.assessment import FORMAT_VERSION, Assessment
from substitch.storage.migrations import migrate_assessment
from substitch.storage.versioned import read_versioned


def read_assessment(path: Path) -> Assessment:
    """Read an assessment.json, refusing one that is damaged or from a newer release."""
    remedy, migrate = "Assess the video again.", migrate_assessment
    return read_versioned(path, Assessment, FORMAT_VERSION, remedy=remedy, migrate=migrate)
