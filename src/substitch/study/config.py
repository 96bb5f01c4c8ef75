"""study.toml: the optional settings of a study."""

import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, ValidationError
from pydantic_core import ErrorDetails

from substitch.core.crop import Crop
from substitch.core.errors import InputError, Problem
from substitch.core.settings.base import StrictConfig
from substitch.core.timeline import BACKGROUND, DEFAULT_PHASES, UNLABELLED, Level, Vocabulary
from substitch.formats.documents import MAX_FPS, MB, read_bytes
from substitch.formats.names import (
    IGNORED,
    NameMapping,
    ScoreName,
    format_list,
    format_toml_string,
    normalize_name,
    normalize_phase_name,
    quote_text,
)
from substitch.formats.text import TextDecoder, validate_encoding
from substitch.formats.timebase import NATIVE_RATE, FrameRate
from substitch.study.files import find_entries

CONFIG_FILE_NAME = "study.toml"
FORMAT_VERSION = 1
MAX_PHASES = 100
_EYE_CROPS = {
    None: Crop(),
    "left": Crop(right=0.5),
    "right": Crop(left=0.5),
    "top": Crop(bottom=0.5),
    "bottom": Crop(top=0.5),
}


_ENCODING_KEY = re.compile(rb"""\bencoding[^\w=\n]*=[^\w\n]*([\w.-]+)["']""")
_STRING_OR_COMMENT = r""""{3}.*?"{3}|'{3}.*?'{3}|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|#[^\n]*"""
_STRING_OR_SPACE = re.compile(rf"({_STRING_OR_COMMENT})|[^\S\r\n]|[\u200b\ufeff]", re.DOTALL)


def _parse_frame_rate(value: object) -> FrameRate:
    if value == NATIVE_RATE:
        return NATIVE_RATE
    if re.fullmatch(r"\d{1,4}(\.\d+)?", str(value)) and 0 < float(str(value)) <= MAX_FPS:
        return float(str(value))
    limit = f"up to the limit of {MAX_FPS:,}"
    raise ValueError(f'write a frame rate such as 15 or 29.97, {limit}, or "{NATIVE_RATE}"')


def _parse_margin(value: object) -> tuple[float, str]:
    if match := re.fullmatch(r"(\d{1,5}(?:[.,]\d+)?) ?(%|px)|0", str(value).strip().lower()):
        return float((match[1] or "0").replace(",", ".")), match[2] or "%"
    raise ValueError('write how much to cut with its unit, such as "8%" or "240px"')


def _parse_score(value: object) -> object:
    return (NameMapping().resolve_score(value) or value) if isinstance(value, str) else value


_LOWERCASE = BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=300)]
_Names = Annotated[tuple[_Name, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
_Score = Annotated[ScoreName, BeforeValidator(_parse_score)]
_Margin = Annotated[tuple[float, str], BeforeValidator(_parse_margin)]
_FrameRates = Annotated[
    dict[str, Annotated[FrameRate, BeforeValidator(_parse_frame_rate)]],
    BeforeValidator(lambda value: value if isinstance(value, dict) else {"*": value}),
]


class CropConfig(StrictConfig):
    """The `[crop]` table: one eye of a stereo recording, and the margins to cut from it."""

    eye: Annotated[Literal["left", "right", "top", "bottom"] | None, _LOWERCASE] = None
    cut_left: _Margin = (0, "%")
    cut_top: _Margin = (0, "%")
    cut_right: _Margin = (0, "%")
    cut_bottom: _Margin = (0, "%")

    def compute_crop(self, sizes: Collection[tuple[int, int]], file: Path) -> Crop:
        """Return the crop in frame fractions. `sizes` are the videos' distinct (width, height)."""
        eye = _EYE_CROPS[self.eye]
        margins = (self.cut_left, self.cut_top, self.cut_right, self.cut_bottom)
        if any(unit == "px" for _, unit in margins) and len(sizes) != 1:
            message = f"The crop is in pixels, but the study has {len(sizes)} video sizes."
            raise InputError(message, 'Write percentages, such as "8%".', file, "crop")
        size = next(iter(sizes), (1, 1))
        left, top, right, bottom = (
            amount / pixels if unit == "px" else amount / 100 * extent
            for (amount, unit), pixels, extent in zip(
                margins, size * 2, (eye.width, eye.height) * 2, strict=True
            )
        )
        if min(eye.width - left - right, eye.height - top - bottom) < 0.05:
            message = "The crop leaves almost nothing: under 5% of the width or height."
            raise InputError(message, "Give how much to cut from each edge.", file, "crop")
        return Crop(eye.left + left, eye.top + top, eye.right - right, eye.bottom - bottom)


class StudyConfig(StrictConfig):
    """The keys of study.toml."""

    format_version: int = FORMAT_VERSION
    phases: tuple[_Name, ...] = Field(default=DEFAULT_PHASES, min_length=1, max_length=MAX_PHASES)
    stitch_phase: _Name = "driving"
    simulated: bool = False
    encoding: Annotated[str, AfterValidator(validate_encoding)] | None = None
    labels: _Names = ()
    raters: _Names = ()
    tiers: _Names = ()
    score_tiers: _Names = ()
    fps: _FrameRates = {}
    crop: CropConfig = CropConfig()
    advice: dict[str, str] = {}
    phase_names: dict[str, _Name] = {}
    score_names: dict[str, _Score] = {}
    level_names: dict[str, Annotated[Level, _LOWERCASE]] = {}
    video_names: dict[str, _Name] = {}
    surgeon_names: dict[str, _Name] = {}
    different_surgeons: tuple[tuple[_Name, ...], ...] = ()


@dataclass
class ResolvedConfig:
    """A validated study.toml. Invalid keys keep their defaults, so other checks can still run."""

    file: Path
    config: StudyConfig = field(default_factory=StudyConfig)
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    names: NameMapping = field(default_factory=NameMapping)
    advice: dict[str, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def get_frame_rate(self, label_file: str) -> FrameRate | None:
        """Return the rate stated for a label file, given its path in the study.

        A key of [fps] is a file, an archive, a directory or a glob. The longest match wins.
        """
        path = f"/{label_file.casefold()}/"
        for key in sorted(self.config.fps, key=len, reverse=True):
            pattern = key.casefold().replace("\\", "/").strip("/")
            if f"/{pattern}/" in path or fnmatchcase(path, f"*/{pattern}/*"):
                return self.config.fps[key]
        return None

    def add_problem(self, key: str, message: str, remedy: str) -> None:
        """Record a problem with the TOML `key`."""
        self.problems.append(Problem(message, remedy, self.file, key))


def read_config(file: Path) -> ResolvedConfig:
    """Read study.toml, if it exists. Errors are returned in `problems`, not raised."""
    try:
        data = _parse_toml(file) if file.exists() else {}
    except InputError as error:
        return ResolvedConfig(file, problems=list(error.problems))
    resolved = ResolvedConfig(file)
    try:
        resolved.config = StudyConfig.model_validate(data)
    except ValidationError as error:
        for detail in error.errors():
            resolved.add_problem(*_describe_error(detail))
        invalid_keys = {detail["loc"][0] for detail in error.errors()}
        valid_data = {key: value for key, value in data.items() if key not in invalid_keys}
        resolved.config = StudyConfig.model_validate(valid_data)
        if invalid_keys & {"phases", "phase_names", "score_names"}:
            return resolved
    _resolve_phase_names(resolved)
    return resolved


def read_encoding(directory: Path) -> str | None:
    """Return the `encoding` that the study.toml in `directory` states, if it has one."""
    files = find_entries(directory, CONFIG_FILE_NAME)
    return read_config(files[0]).config.encoding if files else None


def _parse_toml(file: Path) -> dict[str, Any]:
    content = read_bytes(file, MB)
    # The key also applies to this file, so it is needed before the file can be parsed.
    key = _ENCODING_KEY.search(re.sub(rb"(?m)^\s*#.*", b"", content))
    text = TextDecoder(key[1].decode() if key else None).decode(content, file)
    # Pasted text often has non-breaking spaces, which TOML allows only in strings and comments.
    text = _STRING_OR_SPACE.sub(lambda match: match[1] or " ", re.sub(r"\r\n?", "\n", text))
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"This is not valid TOML: {error}.", _get_toml_remedy(error), file
        ) from error
    if isinstance(version := data.get("format_version"), int) and version > FORMAT_VERSION:
        message = f"This is format version {version}, from a newer Substitch."
        raise InputError(message, "Upgrade Substitch.", file)
    return data


def _get_toml_remedy(error: Exception) -> str:
    """Return the remedy for the line on which parsing failed."""
    line = ""
    if isinstance(error, tomllib.TOMLDecodeError):
        line = error.doc.split("\n")[error.lineno - 1]
    if re.search("twice|overwrite|redefine", str(error)):
        return "Write each key and each [heading] once."
    if "\\" in line:
        return "Write paths with forward slashes (/)."
    if re.search(r"=\s*\d+,\d", line):
        return "Write numbers with a decimal point, such as 29.97."
    if re.search(r"=\s*(True|False|TRUE|FALSE)", line):
        return "Write true or false in lower case."
    return 'Write each setting as key = value, with text in straight quotation marks (").'


def _describe_error(detail: ErrorDetails) -> tuple[str, str, str]:
    """Return the dotted key, message and remedy for a pydantic error."""
    path = [str(part) for part in detail["loc"] if part != "*" and not isinstance(part, int)]
    key = ".".join(path)
    if len(path) > 1 and path[-1] in StudyConfig.model_fields:
        remedy = "If it is meant for the whole study, move it above the first [heading]."
        return key, f"{quote_text(path[-1])} cannot be used under [{path[0]}].", remedy
    if detail["type"] == "extra_forbidden":
        valid_keys = list((CropConfig if len(path) > 1 else StudyConfig).model_fields)
        remedy = f"Use {format_list(valid_keys, 'or', max_items=99)}."
        if closest := get_close_matches(path[-1].lower(), valid_keys, 1):
            remedy = f"Did you mean {closest[0]}?"
        return key, "There is no such setting.", remedy
    if limit := detail.get("ctx", {}).get("max_length"):
        unit = "characters" if isinstance(detail["input"], str) else "entries"
        message = f"{key} has {len(detail['input']):,} {unit}, over the limit of {limit:,}."
        return key, message, f"Use at most {limit:,}."
    if detail["type"] in ("too_short", "string_too_short"):
        return key, f"{key} has an empty value.", "Fill it in, or remove it."
    reason = detail["msg"].removeprefix("Value error, ").replace("tuple", "list")
    message = f"{quote_text(str(detail['input']))} cannot be used here."
    return key, message, f"{reason[0].upper()}{reason[1:]}."


def _resolve_phase_names(resolved: ResolvedConfig) -> None:
    """Validate every reference to a phase, and replace it with its spelling in `phases`."""
    config, add_problem = resolved.config, resolved.add_problem
    spellings: dict[str, str] = {}
    for phase in config.phases:
        if (normalized := normalize_phase_name(phase)) in (BACKGROUND, UNLABELLED, IGNORED, ""):
            add_problem("phases", f"The name {quote_text(phase)} is reserved.", "Remove it.")
        elif normalized in spellings:
            add_problem("phases", f"{quote_text(phase)} is listed twice.", "List it once.")
        else:
            spellings[normalized] = phase
    phases = tuple(spellings.values())
    mapping = NameMapping(phases)

    def resolve_phase(name: str, key: str, *reserved: str) -> str:
        phase = IGNORED if normalize_name(name) == IGNORED else mapping.resolve_phase(name)
        if phase not in (*phases, *reserved):
            choices = format_list([*map(format_toml_string, (*phases, *reserved))], "or")
            add_problem(key, f"{quote_text(name)} is not one of the phases.", f"Use {choices}.")
        return phase or IGNORED

    if "stitch_phase" in config.model_fields_set or mapping.resolve_phase(config.stitch_phase):
        resolved.vocabulary = Vocabulary(phases, resolve_phase(config.stitch_phase, "stitch_phase"))
    else:
        example = f"stitch_phase = {format_toml_string(config.phases[0])}"
        remedy = f"Name the one that occurs once in each stitch, in a line such as {example}"
        add_problem("phases", "No phase is named driving, so none counts a stitch.", remedy)
    resolved.advice = {resolve_phase(name, "advice"): text for name, text in config.advice.items()}
    aliases = {
        name: resolve_phase(phase, f"phase_names.{name}", BACKGROUND, UNLABELLED, IGNORED)
        for name, phase in config.phase_names.items()
    }
    resolved.names = NameMapping(
        phases, aliases, config.score_names, config.tiers, config.score_tiers
    )
