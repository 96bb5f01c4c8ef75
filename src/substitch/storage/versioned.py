"""Reading stored JSON files that have a `format_version`."""

import json
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel, ValidationError

from substitch.core.errors import InputError
from substitch.storage.migrations import Document


class _Header(BaseModel):
    format_version: int


def read_versioned[Schema: BaseModel](
    path: Path,
    schema: type[Schema],
    newest_version: int,
    *,
    remedy: str,
    migrate: Callable[[Document], Document] | None = None,
) -> Schema:
    """Read `path`, upgrade it with `migrate` from `storage.migrations`, and validate it.

    Raises:
        InputError: If its version exceeds `newest_version`; with `remedy`, if it is unreadable.
    """
    try:
        content = path.read_bytes()
        if (version := _Header.model_validate_json(content).format_version) > newest_version:
            raise InputError(
                f"This is format version {version}, from a newer Substitch; this release reads "
                f"up to version {newest_version}.",
                "Upgrade Substitch.",
                path,
            )
        migrated = json.dumps(migrate(json.loads(content))) if migrate else content
        return schema.model_validate_json(migrated)
    except OSError as error:
        raise InputError(f"The file cannot be read ({error.strerror}).", remedy, path) from error
    except ValidationError as error:
        detail = error.errors()[0]
        message, location = f"The file is damaged ({detail['msg']}).", map(str, detail["loc"])
        raise InputError(message, remedy, path, ".".join(location)) from error
    except (KeyError, TypeError, AttributeError) as error:  # migrations run before validation
        raise InputError(f"The file is damaged ({error!r}).", remedy, path) from error
