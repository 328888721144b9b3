"""docs/troubleshooting.md quotes only what the product says, and knows every exit code."""

import re

from harness.process import BINARY, ROOT

ROWS = [
    line.split("|")[1].strip()
    for line in (ROOT / "docs/troubleshooting.md").read_text().splitlines()
    if line.startswith("| ")
]


def test_every_quoted_message_is_in_the_binary():
    """The parts of a quotation must come in order, in one of the binary's strings."""
    strings = b"\n".join(re.findall(rb"[ -~]{8,}", BINARY.read_bytes())).decode()
    quoted = [message for row in ROWS for message in re.findall("`([^`]+)`", row)]
    patterns = {message: ".*%.*".join(map(re.escape, message.strip("…").split("…"))) for message in quoted}
    assert len(quoted) > 50
    assert [message for message, pattern in patterns.items() if not re.search(pattern, strings)] == []


def test_every_exit_code_is_there():
    codes = set(re.findall(r"EXIT_\w+ = (\d+)", (ROOT / "include/tfsup/base/exit.h").read_text()))
    assert "125" in codes
    assert codes <= {row.split()[0] for row in ROWS}
