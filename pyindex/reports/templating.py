"""The Jinja environment of the reports and of the review page. It escapes all text."""

import base64
import io
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from PIL import Image

from pyindex.results import risk_text, tree_outline


def environment(*packages: str) -> Environment:
    """Templates come from these packages' `templates` folders, and then from the reports'."""
    jinja = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (*packages, "pyindex.reports")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters.update(
        data_url=lambda picture: (
            "data:image/jpeg;base64," + base64.b64encode(jpeg(picture)).decode()
        ),
        percent="{:.1%}".format,
        number="{:,}".format,
        score="{:.3f}".format,
        risk=risk_text,
        tree_outline=tree_outline,
    )
    return jinja


def render(jinja: Environment, template: str, **values: Any) -> str:
    # A file's name may hold bytes that are not Unicode.
    return jinja.get_template(template).render(values).encode(errors="backslashreplace").decode()


def jpeg(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()
