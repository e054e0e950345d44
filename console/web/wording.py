"""Rewording messages for pages. Commands and the ledger's stored reasons name options that a page does not have."""

import re

# In order. The last one covers any option that has no wording of its own.
_REPLACEMENTS = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\. )`(?:reportfan )?replay --(rejected|cancelled)`", r"A replay that includes \1 mail"),
        (r"`(?:reportfan )?replay --(rejected|cancelled)`", r"a replay that includes \1 mail"),
        (r"run `reportfan release [^`]*`", "release the run"),
        (r"`reportfan recover --nothing-lost`", "`reportfan recover` as the backup guide shows for a complete ledger"),
        (r"`(reportfan [^`]*?) --[^`]*`", r"`\1`"),
    )
)


def remove_command_options(message: str) -> str:
    """Return `message` with each command-line option replaced by what it means in the console."""
    for pattern, replacement in _REPLACEMENTS:
        message = pattern.sub(replacement, message)
    return message
