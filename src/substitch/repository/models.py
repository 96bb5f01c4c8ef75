"""The page's model and evaluation, and the records of the models that a study has used."""

from pathlib import Path

from pydantic import AwareDatetime

from substitch.core.errors import Problem
from substitch.core.record import Record
from substitch.core.timeline import Level, Timeline
from substitch.repository.directory import DataDirectory
from substitch.storage.atomic import write_file
from substitch.storage.digest import compute_cache_key
from substitch.storage.file_cache import FileCache
from substitch.storage.versioned import read_versioned

FORMAT_VERSION = 1


class TrainingRecord(Record):
    """What one model was trained on. It is kept in the study, so that the model names nobody.

    Attributes:
        directory: Where the model was saved.
        labels: The `compute_label_key` of each training video, by the video's digest.
    """

    format_version: int = FORMAT_VERSION
    model_id: str
    directory: Path
    trained: AwareDatetime
    surgeons: tuple[str, ...]
    labels: dict[str, str]


class ModelSelection(Record):
    """The last `serve --model`. Each model is identified by the SHA-256 of its manifest.

    Attributes:
        page_digest: The model that the page had trained by then, if any.
        is_superseded: Whether the page has since trained a model, or selected its own.
    """

    format_version: int = FORMAT_VERSION
    option_digest: str
    page_digest: str | None
    is_superseded: bool = False


class _UsedDirectory(Record):
    format_version: int = FORMAT_VERSION
    directory: Path


def compute_label_key(
    timeline: Timeline, task: str | None, level: Level | None, rating: float | None
) -> str:
    """Return a key of all that training takes from one recording's labels and roster row."""
    segments = [(s.start_s, s.end_s, s.phase, s.score) for s in timeline]
    return compute_cache_key(segments, task, level, rating)


class ModelStore:
    """`model/`, `evaluation/`, `trainings/`, `used-models/` and model-selection.json."""

    def __init__(self, data: DataDirectory) -> None:
        self._data = data
        self.model_directory = data.writable / "model"
        self.evaluation_directory = data.writable / "evaluation"
        self._selection_path = data.writable / "model-selection.json"
        self._selections = FileCache(
            lambda path: read_versioned(path, ModelSelection, FORMAT_VERSION, remedy="")
        )
        self._records = FileCache(_read_record)

    def list_models(self) -> list[Path]:
        """Return the directories of the models trained in the page, the active one last."""
        return [manifest.parent for manifest in self._data.glob("model/model.json")]

    def read_selection(self) -> ModelSelection | None:
        """Return the last selection of a model with `--model`. A corrupt one counts as absent."""
        return self._selections.read([self._selection_path])[0].get(self._selection_path)

    def write_selection(self, selection: ModelSelection) -> None:
        """Replace the selection."""
        write_file(self._selection_path, selection.model_dump_json())

    def select_page_model(self) -> None:
        """Give the page's model precedence over the last `--model`, across restarts too."""
        if selection := self.read_selection():
            self.write_selection(selection.model_copy(update={"is_superseded": True}))

    def list_evaluations(self) -> list[Path]:
        """Return the directories of the evaluations run in the page, the current one last."""
        return self._data.glob("evaluation")

    def add_record(self, record: TrainingRecord) -> None:
        """Record a training run, replacing any earlier one that gave the same model."""
        self._data.create()
        write_file(
            self._data.writable / f"trainings/{record.model_id}.json", record.model_dump_json()
        )
        self.add_used_directory(record.directory)

    def add_used_directory(self, directory: Path) -> None:
        """Record that the model in `directory` was trained on this study, or served with it."""
        entry = _UsedDirectory(directory=directory.resolve())
        name = f"used-models/{compute_cache_key(str(entry.directory))}.json"
        self._data.create()
        write_file(self._data.writable / name, entry.model_dump_json())

    def list_used_directories(self) -> list[Path]:
        """Return every model directory that was trained or served. Some may no longer exist."""
        entries = (
            read_versioned(path, _UsedDirectory, FORMAT_VERSION, remedy="Delete this file.")
            for path in self._data.glob("used-models/*.json")
        )
        page_models = (directory.resolve() for directory in self.list_models())
        return sorted({*(entry.directory for entry in entries), *page_models})

    def read_records(self) -> list[TrainingRecord]:
        """Return the record of every model that was trained on this study."""
        return [_read_record(path) for path in self._data.glob("trainings/*.json")]

    def find_record(self, model_id: str) -> tuple[TrainingRecord | None, list[Problem]]:
        """Return a model's record if it has one, and the problems of an unreadable one."""
        paths = [path for path in self._data.glob("trainings/*.json") if path.stem == model_id]
        records, problems = self._records.read(paths[-1:])
        return next(iter(records.values()), None), problems

    def list_surgeons(self, model_id: str) -> set[str]:
        """Return the surgeons of this study whom a model was trained on."""
        return {*record.surgeons for record in self.read_records() if record.model_id == model_id}


def _read_record(path: Path) -> TrainingRecord:
    remedy = "Delete this file, and train that model again."
    return read_versioned(path, TrainingRecord, FORMAT_VERSION, remedy=remedy)
