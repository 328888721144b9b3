"""The sources keep the shape that docs/architecture.md describes.

A function needs a prototype to compile, so the includes show who can call whom.
"""

import graphlib
import re

from harness.process import ROOT

# All may use base. `cmd` may use any module, and none may use `cmd`.
MAY_USE = {
    "base": "",
    "checkpoint": "digest json store",
    "cluster": "json",
    "code": "digest http store",
    "digest": "",
    "discovery": "cluster json",
    "doctor": "checkpoint init store",
    "gang": "checkpoint cluster discovery",
    "gpu": "",
    "health": "gpu http init json",
    "http": "",
    "init": "gang",
    "journal": "",
    "json": "",
    "local": "cluster init",
    "options": "checkpoint code discovery gpu init preempt sandbox store",
    "output": "checkpoint store",
    "preempt": "http json",
    "sandbox": "",
    "store": "digest http json",
    "watch": "",
}
# Any other public header's name starts with its module's.
HEADER_OWNERS = {"lifecycle": "init", "platform": "discovery", "roster": "discovery"}
BACK_ENDS = {"azure", "directory", "gcs", "s3", "webhdfs"}
LIBRARIES = {
    "archive": {"code"},
    "ares": {"discovery"},
    "curl": {"http"},
    "event2": {"gang", "health"},
    "expat": {"store"},
    "openssl": {"digest", "gang", "http", "store"},
    "seccomp": {"sandbox"},
}

SOURCES = sorted(path.relative_to(ROOT) for top in ("cmd", "include", "src") for path in (ROOT / top).rglob("*.[ch]"))


def module_of(path):
    if path.parts[0] == "include":
        name = re.split("[_.]", path.parts[2])[0]
        return HEADER_OWNERS.get(name, name)
    if path.parts[:2] == ("cmd", "default-filter"):  # compiles the sandbox's rules during the build
        return "sandbox"
    return "cmd" if path.parts[0] == "cmd" else path.parts[1]


def includes():
    """Each source with each header that it includes, but for the generated ones."""
    for source in SOURCES:
        for name in re.findall(r'^#include "(.+\.h)"', (ROOT / source).read_text(), re.MULTILINE):
            header = ROOT / "include" / name if name.startswith("tfsup/") else ROOT / source.parent / name
            yield source, header.resolve(strict=True).relative_to(ROOT.resolve())


def test_modules_use_what_the_table_says_and_it_has_no_circle():
    used = {module_of(source): set() for source in SOURCES}
    for source, header in includes():
        used[module_of(source)] |= {module_of(header)} - {module_of(source), "base"}
    del used["cmd"]
    assert used == {module: set(others.split()) for module, others in MAY_USE.items()}
    graphlib.TopologicalSorter(used).prepare()


def test_private_headers_stay_in_their_module():
    assert [
        (source, header)
        for source, header in includes()
        if header.parts[0] != "include" and (source.parts[0] == "include" or module_of(source) != module_of(header))
    ] == []


def test_no_store_back_end_uses_another():
    assert {path.parent.name for path in SOURCES} >= BACK_ENDS
    assert [
        (source, header)
        for source, header in includes()
        if source.parent != header.parent and {source.parent.name, header.parent.name} <= BACK_ENDS
    ] == []


def test_libraries_stay_in_their_modules():
    """So PID 1's own modules, init and base, use libc alone. `cmd` asks each library for its version."""
    users = {library: set() for library in [*LIBRARIES, "cjson"]}
    for source in SOURCES:
        for name in users.keys() & re.findall(r"^#include <([a-z0-9]+)", (ROOT / source).read_text(), re.MULTILINE):
            users[name] |= {module_of(source)} - {"cmd"}
    assert not users.pop("cjson") & {"base", "init"}
    assert users == LIBRARIES
