"""These functions build HTML elements whose text and attributes are always escaped."""

import base64
import io
from html import escape

from PIL import Image

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2128 }
body { margin: 2em auto; max-width: 1000px; padding: 0 1em }
h1 { font-size: 1.5em; margin-bottom: 0 } h2 { font-size: 1.1em; margin: 1.6em 0 .5em }
h1, h2, figure { overflow-wrap: anywhere } small, .note { color: #59636e } small { display: block }
.row { display: flex; flex-wrap: wrap; gap: 12px; align-items: flex-start }
.pair { display: flex; gap: 8px; padding: 8px; border: 1px solid #d8dee4; border-radius: 8px }
.probe { padding-right: 12px; border-right: 2px solid #d8dee4 }
figure { margin: 0; width: 128px; font-size: 13px }
img { width: 128px; height: 128px; object-fit: contain; background: #f1f3f5; border-radius: 4px }
.known { --status: #1a7f37 } .doubtful { --status: #9a6700 } .unknown { --status: #59636e }
.known img, .doubtful img { outline: 3px solid var(--status) }
.status { background: var(--status); color: #fff; border-radius: 1em; font-size: .75em }
.status { padding: .15em .7em; margin-right: .6em; vertical-align: .1em }
.figures b { font-size: 1.7em } .figures div { margin-right: 2em }
svg { max-width: 100%; font-size: 12px } svg text { fill: #39424c }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Markup(str):
    """Text that is HTML already."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """Build an element. Write `class_` for `class`, and `text_anchor` for `text-anchor`."""
    inside = "".join(child if isinstance(child, Markup) else _text(child) for child in children)
    listed = "".join(
        f' {key.strip("_").replace("_", "-")}="{_text(v)}"' for key, v in attributes.items()
    )
    return Markup(f"<{name}{listed}>" + ("" if name in ("img", "meta") else f"{inside}</{name}>"))


def card(picture: Image.Image | None, title: str, *notes: str, style: str = "") -> Markup:
    shown = []
    if picture:
        picture.save(file := io.BytesIO(), "JPEG", quality=90)
        source = "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
        shown.append(tag("img", src=source, alt=""))
    caption = tag("figcaption", tag("b", title), *(tag("small", note) for note in notes))
    return tag("figure", *shown, caption, class_=style)


def page(title: str, *body: Markup) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", title),
        tag("style", Markup(_STYLE)),
    )
    return "<!doctype html>" + tag("html", head, tag("body", tag("h1", title), *body), lang="en")


def _text(value: object) -> str:
    # A file name may hold bytes that are not Unicode.
    return escape(str(value).encode(errors="backslashreplace").decode())
