"""The assessments that the web page has computed."""

from contextlib import suppress
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from substitch.analysis.residents import INPUTS_FORMAT_VERSION, AssessmentInputs, AssessmentSummary
from substitch.core.assessment import Assessment
from substitch.core.attempt import Attempt
from substitch.core.crop import Crop
from substitch.core.errors import InputError
from substitch.core.tracks import Tracks
from substitch.repository.directory import DataDirectory
from substitch.storage.arrays import write_arrays
from substitch.storage.assessments import read_assessment
from substitch.storage.atomic import write_file
from substitch.storage.file_cache import FileCache
from substitch.storage.versioned import read_versioned

_INPUTS_SUFFIX = ".inputs.json"
_TRACKS_SUFFIX = ".tracks.safetensors"


class ResultStore:
    """The `results/` directory: the latest assessment of each attempt, its inputs and tracks."""

    def __init__(self, data: DataDirectory) -> None:
        self._data = data
        self._summaries = FileCache(lambda p: AssessmentSummary.from_assessment(read_assessment(p)))
        self._inputs = FileCache(_read_inputs)

    def read_result(self, attempt: Attempt) -> Assessment | None:
        """Return an attempt's assessment. A corrupt one counts as absent: it can be recomputed."""
        with suppress(InputError, IndexError):
            return read_assessment(self._data.glob(f"results/{attempt.id}.json")[-1])
        return None

    def read_summary(self, attempt: Attempt) -> AssessmentSummary | None:
        """Return the summary of one attempt's assessment, without reading the others."""
        if (assessment := self.read_result(attempt)) is None:
            return None
        summary = AssessmentSummary.from_assessment(assessment)
        with suppress(InputError, IndexError):
            path = self._data.glob(f"results/{attempt.id}{_INPUTS_SUFFIX}")[-1]
            return replace(summary, inputs=_read_inputs(path))
        return summary

    def read_summaries(self) -> dict[str, AssessmentSummary]:
        """Return a summary of each readable assessment, by `Attempt.id`."""
        paths = self._data.glob("results/*.json")
        summaries, _ = self._summaries.read(p for p in paths if not p.name.endswith(_INPUTS_SUFFIX))
        by_path, _ = self._inputs.read(p for p in paths if p.name.endswith(_INPUTS_SUFFIX))
        inputs = {path.name.removesuffix(_INPUTS_SUFFIX): value for path, value in by_path.items()}
        return {
            path.stem: replace(summary, inputs=inputs.get(path.stem))
            for path, summary in summaries.items()
        }

    def write_result(self, assessment: Assessment, inputs: AssessmentInputs | None = None) -> None:
        """Replace an attempt's assessment, and then its `inputs`: a crash leaves it stale."""
        path = self._data.writable / f"results/{assessment.attempt.id}.json"
        write_file(path, assessment.model_dump_json())
        if inputs:
            self.write_inputs(assessment.attempt, inputs)

    def read_tracks(self, attempt: Attempt) -> tuple[Tracks, Crop] | None:
        """Return an attempt's tracks and their frame's crop. A corrupt file counts as absent."""
        with suppress(OSError, SafetensorError, LookupError, TypeError, ValueError):
            path = self._data.glob(f"results/{attempt.id}{_TRACKS_SUFFIX}")[-1]
            arrays = safetensors.load(path.read_bytes())
            return Tracks.from_arrays(arrays), Crop(*arrays["crop"].tolist())
        return None

    def write_tracks(self, attempt: Attempt, tracks: Tracks, crop: Crop) -> None:
        """Replace an attempt's `tracks`, which are in fractions of the frame cropped to `crop`."""
        path = self._data.writable / f"results/{attempt.id}{_TRACKS_SUFFIX}"
        write_arrays(path, tracks.to_arrays() | {"crop": np.array(astuple(crop))})

    def write_inputs(self, attempt: Attempt, inputs: AssessmentInputs) -> None:
        """Record the details that an attempt's assessment was computed from."""
        path = self._data.writable / f"results/{attempt.id}{_INPUTS_SUFFIX}"
        write_file(path, inputs.model_dump_json())


def _read_inputs(path: Path) -> AssessmentInputs:
    return read_versioned(path, AssessmentInputs, INPUTS_FORMAT_VERSION, remedy="")
