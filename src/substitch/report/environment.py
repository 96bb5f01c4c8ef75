"""The Jinja environment and static assets that all reports and web pages share."""

import base64
import hashlib
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from substitch.core.timeline import format_timestamp
from substitch.core.version import __version__
from substitch.report import formatting
from substitch.storage.migrations import migrate_metric_label

STATIC_DIRECTORY = Path(__file__).parent / "static"
_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"


def create_environment(*directories: Path) -> Environment:
    """Return an autoescaping environment that searches `directories`, then the shared templates."""
    environment = Environment(
        loader=FileSystemLoader([*directories, _TEMPLATE_DIRECTORY]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["version"] = __version__
    environment.filters["format_timestamp"] = format_timestamp
    environment.filters["migrate_metric_label"] = migrate_metric_label
    environment.filters.update(inspect.getmembers(formatting, inspect.isfunction))
    return environment


def render_offline(
    template: str,
    *directories: Path,
    styles: Sequence[str | Path] = (),
    scripts: Sequence[str] = (),
    **context: Any,
) -> str:
    """Render `template` as one file, whose Content Security Policy blocks network access.

    Args:
        template: The name of a template that extends offline.html.
        *directories: Template directories to search before the shared one.
        styles: Stylesheets to embed after base.css; absolute, or relative to `STATIC_DIRECTORY`.
        scripts: Scripts to embed. The policy blocks other scripts, and `style` attributes.
        **context: Template variables. Images and videos must be `data:` URLs.
    """
    style, script = _read_assets(["base.css", *styles]), _read_assets(scripts)
    policy = (
        f"style-src {_compute_csp_hash(style)}; script-src {_compute_csp_hash(script)}; "
        "default-src 'none'; img-src data:; media-src data: blob:; "
        "base-uri 'none'; form-action 'none'"
    )
    page = create_environment(*directories).get_template(template)
    return page.render(context, style=style, script=script, policy=policy)


def _read_assets(paths: Sequence[str | Path]) -> str:
    return "\n".join((STATIC_DIRECTORY / path).read_text(encoding="utf-8") for path in paths)


def _compute_csp_hash(text: str) -> str:
    digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
    return f"'sha256-{digest}'" if text else "'none'"
