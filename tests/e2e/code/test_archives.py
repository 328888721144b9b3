"""What --code makes of archives: as tools write them, damaged, and with names that lead outside."""

import gzip
import io
import random
import struct
import subprocess
import tarfile
import zipfile

import pytest

LISTING = "find . -mindepth 1 -printf '%y %P %l\\n' | LC_ALL=C sort"


def tar(*entries):
    """Each entry is (name, content), or (name, type, link's target)."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, *rest in entries:
            info, content = tarfile.TarInfo(name), b""
            if len(rest) == 1:
                content = rest[0]
            else:
                info.type, info.linkname = rest
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def zipped(*entries):
    """Takes the same entries, but no hard links."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, *rest in entries:
            info = zipfile.ZipInfo(name)
            info.external_attr = (0o100644 if len(rest) == 1 else 0o120777) << 16
            archive.writestr(info, rest[-1], zipfile.ZIP_DEFLATED)
    return packed.getvalue()


@pytest.fixture
def unpack(tfsup, workdir):
    """Runs a shell command in the unpacked archive, whose name says nothing of its kind."""
    (workdir / "tmp").mkdir()

    def run(content, command=LISTING, name="download"):
        (workdir / name).write_bytes(content)
        options = ["--health", "off", "--code", name]
        return tfsup.run(*options, "--", "sh", "-c", command, env={"TMPDIR": workdir / "tmp"})

    return run


def refused(done, reason):
    return (done.returncode, done.stdout) == (125, "") and reason in done.stderr


@pytest.mark.parametrize(
    "packer",
    [
        "tar cz .",
        "tar c --format=gnu *",
        "tar cz --format=pax --sparse .",
        "tar c . | split -b 3000 --filter=gzip",
        "git init -q && git add . && git archive --format=zip $(git write-tree)",
    ],
)
def test_a_project_arrives_as_it_was(unpack, workdir, packer):
    project = workdir / "project"
    deep = project / ("long-name-" * 12) / "naïve 模型"
    deep.mkdir(parents=True)
    (deep / "weights").write_bytes(random.Random(1).randbytes(300_000))
    (project / "empty").touch()
    (project / "run.sh").write_text("#!/bin/sh\necho ran\n")
    (project / "run.sh").chmod(0o4755)
    (project / "link").symlink_to("run.sh")
    (project / "twin").hardlink_to(project / "run.sh")
    with (project / "holes").open("wb") as holes:
        holes.seek(100_000)
        holes.write(b"x")
        holes.truncate(200_000)

    survey = f"{LISTING}; find . -type f -exec cksum {{}} + | LC_ALL=C sort; ./link"
    expected = subprocess.check_output(survey, shell=True, cwd=project, text=True)
    content = subprocess.check_output(packer, shell=True, cwd=project)
    assert unpack(content, survey + "; find . -perm /6000").stdout == expected


def test_a_zip_from_windows(unpack):
    assert unpack(zipped(("model\\train.py", b""))).stdout == "d model \nf model/train.py \n"


def test_a_name_that_is_not_utf8_keeps_its_bytes(unpack):
    assert unpack(tar(("caf\udce9", b"read")), "cat \"$(printf 'caf\\351')\"").stdout == "read"


def test_a_python_zip_application_stays_whole(unpack):
    assert unpack(zipped(("__main__.py", b"")), name="train.pyz").stdout == "f train.pyz \n"


def test_a_later_entry_replaces_an_earlier_one(unpack):
    assert unpack(tar(("a", b"first"), ("a", b"second")), "cat a").stdout == "second"


@pytest.mark.parametrize("pack", [tar, zipped])
@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        (lambda outside: [(f"{outside}/victim", b"bad")], "leads outside"),
        (lambda outside: [("a/" + "../" * 20 + f"{outside}/victim", b"bad")], "leads outside"),
        (lambda outside: [("a", tarfile.SYMTYPE, outside), ("a/victim", b"bad")], "is a link"),
        (lambda outside: [("a", tarfile.SYMTYPE, outside), ("a/new/file", b"bad")], "is a link"),
        (lambda outside: [("a", tarfile.SYMTYPE, f"{outside}/victim"), ("a", b"bad")], None),
    ],
)
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_nothing_is_written_outside(unpack, workdir, pack, entries, reason):
    outside = workdir / "outside"
    outside.mkdir()
    (outside / "victim").write_text("good")
    done = unpack(pack(*entries(str(outside))))
    assert refused(done, reason) if reason else done.stdout == "f a \n"
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("victim", "good")]
    assert not any((workdir / "tmp").iterdir())


def test_a_hard_link_cannot_reach_outside(unpack, workdir):
    (workdir / "victim").write_text("good")
    assert refused(unpack(tar(("a", tarfile.LNKTYPE, f"{workdir}/victim"))), "leads outside")
    assert refused(unpack(tar(("a", tarfile.SYMTYPE, str(workdir)), ("b", tarfile.LNKTYPE, "a/victim"))), "is a link")
    assert (workdir / "victim").stat().st_nlink == 1


@pytest.mark.parametrize("kind", [tarfile.CHRTYPE, tarfile.FIFOTYPE])
def test_special_files_are_refused(unpack, kind):
    assert refused(unpack(tar(("a", kind, ""))), "no file, folder or link")


def test_a_zip_that_understates_a_size(unpack):
    content = zipped(("a", bytes(1_000_000))).replace(struct.pack("<I", 1_000_000), struct.pack("<I", 10))
    assert refused(unpack(content), "more bytes than the archive says")


@pytest.mark.parametrize("pack", [tar, zipped])
def test_damage_never_passes_for_code(unpack, pack):
    generator = random.Random(5)
    data = generator.randbytes(20_000)
    whole = pack(("a", data), ("b", data[::-1]))
    for _ in range(8):
        at = generator.randrange(1000, 19_000)
        assert refused(unpack(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]), "cannot be read")
    for length in (len(whole) - 4, len(whole) // 2, 30):
        assert refused(unpack(whole[:length]), "cannot be read")


def test_archives_with_nothing_to_run(unpack):
    assert refused(unpack(zipped()), "--code")
    assert refused(unpack(tar()), "is empty")
    assert refused(unpack(gzip.compress(b"print(1)\n" * 200)), "cannot be read")
