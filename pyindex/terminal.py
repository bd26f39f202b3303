"""Users' text, such as a file's name, made safe to show on a terminal or in a log."""

import logging
import unicodedata


def printable(text: str) -> str:
    """The text on one line, with nothing in it that a terminal would obey."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)


def escape_record(record: logging.LogRecord) -> bool:
    """A logging filter that passes every record, with its message made printable."""
    message = record.getMessage()
    if (escaped := printable(message)) != message:
        record.msg, record.args = escaped, ()
    return True
