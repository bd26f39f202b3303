"""These functions make users' text, such as a file name, safe to show on a terminal or in a log."""

import logging
import unicodedata


def printable(text: str) -> str:
    """Return the text on one line, with control characters and surrogates escaped."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)


def escape_record(record: logging.LogRecord) -> bool:
    """Make a log record's message printable. As a logging filter, it passes every record."""
    message = record.getMessage()
    if (escaped := printable(message)) != message:
        record.msg, record.args = escaped, ()
    return True
