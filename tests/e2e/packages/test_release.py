"""The release's files, `make install`, the Dockerfile and pip's build from a git URL, each used as a user would."""

import hashlib
import json
import re
import shutil
import subprocess
import tarfile
import uuid
from pathlib import Path

import pytest

from harness.compose import Container, docker, image
from harness.process import BASE_ENV, CACHE, ROOT
from harness.release import DIST, PROCESSORS, VERSION, released, sysroot
from harness.trainers import PYTHON
from harness.wheel import pip_install, site_packages

pytestmark = [pytest.mark.dist, pytest.mark.timeout(900)]

each_arch = pytest.mark.parametrize("arch", PROCESSORS)
TWO_TASKS = [
    "tfsup",
    "local",
    "--num-workers",
    "2",
    "--",
    "sh",
    "-c",
    'echo "I am $TFSUP_TASK_INDEX of $TFSUP_TASK_COUNT"',
]
NOBODY = 65534


def assert_two_tasks_ran(result):
    assert result.returncode == 0
    assert sorted(re.findall(r"I am (\d) of 2", result.stdout)) == ["0", "1"]


def deb(arch):
    return DIST / f"tfsup_{VERSION}_{arch}.deb"


def wheel(arch):
    (path,) = DIST.glob(f"*{PROCESSORS[arch]}.whl")
    return path


def new_environment(path):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", path], check=True)
    return path / "bin/python", {"PATH": f"{path}/bin:{BASE_ENV['PATH']}"}


def test_checksums_cover_every_file(programs):
    check = programs.run("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=DIST)
    assert check.returncode == 0
    files = {str(path.relative_to(DIST)) for path in DIST.rglob("*") if path.is_file()}
    assert set(re.findall(r"(.*): OK", check.stdout)) == files - {"SHA256SUMS"}


@each_arch
def test_every_package_holds_the_one_binary_and_its_notices(programs, workdir, arch):
    expected = released(arch).read_bytes(), released(arch, ".notices.txt").read_bytes()

    def contents(binary, notices):
        assert (workdir / binary).stat().st_mode & 0o777 == 0o755
        return (workdir / binary).read_bytes(), (workdir / notices).read_bytes()

    assert programs.run("dpkg-deb", "--field", deb(arch), "Architecture").stdout == f"{arch}\n"
    programs.run("dpkg-deb", "--extract", deb(arch), "deb")
    assert contents("deb/usr/bin/tfsup", "deb/usr/share/doc/tfsup/copyright") == expected

    platform = ["--platform", f"manylinux2014_{PROCESSORS[arch]}", "--only-binary", ":all:"]
    pip_install(PYTHON, *platform, "--target", workdir / "pip", wheel(arch))
    assert contents("pip/bin/tfsup", f"pip/tfsup-{VERSION}.dist-info/extra_metadata/NOTICES") == expected

    programs.run("tar", "-xf", released(arch, ".image.tar.gz"))
    programs.run("tar", "-xf", "layer.tar")
    (manifest,) = json.loads((workdir / "manifest.json").read_text())
    assert json.loads((workdir / manifest["Config"]).read_text())["architecture"] == arch
    assert contents("tfsup", "licenses/NOTICES") == expected


@each_arch
def test_sbom_and_notices_name_just_the_libraries_whose_symbols_are_in_the_binary(programs, arch):
    def symbols(path):
        listing = programs.run(f"{PROCESSORS[arch]}-linux-gnu-nm", "--defined-only", path).stdout
        return set(re.findall(r" T (\S+)$", listing, re.MULTILINE))

    root = Path(sysroot(arch))
    origins = {row[0]: tuple(row[2:]) for row in map(str.split, (root / "versions.txt").read_text().splitlines())}
    present = symbols(ROOT / ("build" if arch == "amd64" else f"build/{arch}") / "tfsup")
    linked = {
        origins[package]: package
        for archive, package in map(str.split, (root / "archives.txt").read_text().splitlines())
        if symbols(root / f"usr/lib/{PROCESSORS[arch]}-linux-gnu" / archive) & present
    }
    sbom = json.loads(released(arch, ".cdx.json").read_text())
    listed = {(component["name"], component["version"]) for component in sbom["components"]}
    (compiler,) = listed - set(linked)
    assert compiler[0].startswith("gcc-")
    assert listed > set(linked)
    assert (
        sbom["metadata"]["component"]["hashes"][0]["content"] == hashlib.sha256(released(arch).read_bytes()).hexdigest()
    )

    notices = released(arch, ".notices.txt").read_text()
    for package in linked.values():
        assert (root / "usr/share/doc" / package / "copyright").read_text() in notices
    assert "Lesser General Public License covers glibc, libseccomp, nettle and" in notices
    for licence in "LGPL-2.1", "LGPL-3", "GPL-3", "Apache-2.0":
        assert Path("/usr/share/common-licenses", licence).read_text() in notices


@each_arch
def test_relinking_takes_a_changed_libseccomp(programs, workdir, arch):
    triplet = f"{PROCESSORS[arch]}-linux-gnu"
    programs.run("tar", "--strip-components=1", "-xf", released(arch, ".relink.tar.gz"))
    assert not list(workdir.rglob("libacl.a")), "it is under the LGPL, and no notice names it"
    (workdir / "mine.c").write_text(
        "const unsigned *seccomp_version(void) { static unsigned v[] = {9, 8, 7}; return v; }"
    )
    change = f"""
        {triplet}-gcc -c mine.c
        {triplet}-objcopy --redefine-sym seccomp_version=old_version usr/lib/{triplet}/libseccomp.a
        {triplet}-ar rs usr/lib/{triplet}/libseccomp.a mine.o
        CC={triplet}-gcc ./relink.sh
    """
    assert programs.run("sh", "-ec", change).returncode == 0
    assert sysroot(arch) not in (workdir / "relink.sh").read_text()

    def version(binary):
        return programs.run(f"qemu-{PROCESSORS[arch]}", binary, "--version").stdout

    assert version("./tfsup") == re.sub(r"libseccomp .*", "libseccomp 9.8.7", version(released(arch)))


@pytest.mark.parametrize(("flags", "prefix"), [([], "usr/local"), (["PREFIX=/opt/it's mine"], "opt/it's mine")])
def test_make_install_honours_prefix_and_destdir(programs, workdir, flags, prefix):
    def make(target):
        # --old-file: other tests are using the build, so nothing may be made again.
        words = ["make", "--old-file=build/stage/.built", target, f"DESTDIR={workdir}/a root", *flags]
        assert programs.run(*words, cwd=ROOT, umask=0o077).returncode == 0
        files = (path for path in workdir.rglob("*") if path.is_file())
        return {str(path.relative_to(workdir / "a root" / prefix)): path.stat().st_mode & 0o777 for path in files}

    shared = ["man/man1/tfsup.1", "bash-completion/completions/tfsup", "zsh/site-functions/_tfsup"]
    shared += [
        "fish/vendor_completions.d/tfsup.fish",
        "doc/tfsup/LICENSE",
        "doc/tfsup/NOTICES",
        "doc/tfsup/sbom.cdx.json",
    ]
    assert make("install") == {"bin/tfsup": 0o755} | {f"share/{name}": 0o644 for name in shared}
    assert_two_tasks_ran(programs.run(*TWO_TASKS, env={"PATH": f"{workdir}/a root/{prefix}/bin:{BASE_ENV['PATH']}"}))
    assert make("uninstall") == {}


def test_the_wheel_runs_a_job(programs, workdir):
    python, env = new_environment(workdir / "venv")
    pip_install(python, wheel("amd64"))
    assert_two_tasks_ran(programs.run(*TWO_TASKS, env=env))
    assert (workdir / "venv/share/man/man1/tfsup.1").read_text() == (DIST / "tfsup.1").read_text()


def test_pip_builds_from_a_git_url(programs, workdir):
    # The files as they are now, committed or not.
    programs.run("git", "init", "--quiet", "repository")
    git = ["git", "--git-dir", workdir / "repository/.git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    tracked = ["Makefile", "LICENSE", "cmd", "images", "include", "src", "tests"]
    assert programs.run(*git, "add", *tracked, cwd=ROOT).returncode == 0
    assert programs.run(*git, "commit", "--quiet", "--message", "All files", cwd=ROOT).returncode == 0

    python, env = new_environment(workdir / "venv")
    # There is no network: hatchling comes from the tests' environment, and the libraries from this checkout's cache.
    offline = {"PYTHONPATH": site_packages(CACHE / "venv"), "MAKEFLAGS": f"CACHE={CACHE} CFLAGS=-O0"}
    url = f"git+file://{workdir}/repository#subdirectory=src/python"
    pip_install(python, "--no-build-isolation", url, env=offline)
    assert_two_tasks_ran(programs.run(*TWO_TASKS, env=env))
    assert (
        programs.run(python, "-c", "import tfsup; print(tfsup.find_binary())").stdout == f"{workdir}/venv/bin/tfsup\n"
    )


@pytest.mark.docker
def test_the_deb_installs_runs_a_job_and_leaves_nothing_behind():
    script = """
        dpkg --install /tfsup.deb
        test -f /usr/share/bash-completion/completions/tfsup -a -f /usr/share/zsh/vendor-completions/_tfsup
        "$@"
        dpkg --purge tfsup
        test -z "$(find /usr -name '*tfsup*')"
    """
    mount = f"--volume={deb('amd64')}:/tfsup.deb:ro"
    assert_two_tasks_ran(
        docker("run", "--rm", "--network=none", mount, image("base"), "sh", "-ec", script, "sh", *TWO_TASKS)
    )


@pytest.fixture(params=["scratch", "busybox", "debian"])
def host_image(request, tmp_path):
    """Docker's arguments for that image, with the released binary as its entrypoint, and a trainer that it has."""
    mounted = [f"--volume={released('amd64')}:/tfsup:ro", "--entrypoint=/tfsup"]
    if request.param == "debian":
        yield [*mounted, image("base")], ["sh", "-c", "/tfsup --version"]
        return
    if request.param == "scratch":
        name = docker("load", "--quiet", "--input", released("amd64", ".image.tar.gz")).stdout.split()[-1]
        assert name == f"tfsup:{VERSION}-amd64"
        yield [name], ["/tfsup", "--version"]
    else:
        with tarfile.open(tmp_path / "busybox.tar", "w") as root:
            root.add("/bin/busybox", "bin/sh")
        name = docker("import", tmp_path / "busybox.tar").stdout.strip()
        yield [*mounted, name], ["/bin/sh", "-c", "/tfsup --version"]
    docker("rmi", name, check=False)


@pytest.mark.docker
def test_two_tasks_restore_with_a_read_only_root_no_capabilities_and_no_root(host_image, workdir):
    arguments, trainer = host_image
    shutil.copytree(ROOT / "tests/fixtures/format-1", workdir / "store")
    subprocess.run(["chown", "-R", str(NOBODY), workdir / "store"], check=True)
    confined = ["--read-only", "--cap-drop=ALL", f"--user={NOBODY}:{NOBODY}", "--security-opt=no-new-privileges"]
    job = ["--workers", "127.0.0.1:2222,127.0.0.1:2223", "--checkpoint-url", "/work/store"]
    tasks = [Container(f"tfsup-test-{uuid.uuid4().hex[:8]}") for _ in range(2)]
    try:
        for index, task in enumerate(tasks):
            place = [f"--name={task.name}", f"--network=container:{tasks[0].name}" if index else "--network=none"]
            own = ["--index", index, "--health", f":{8222 + index}", "--checkpoint-dir", f"/work/ckpt-{index}"]
            docker(
                "run",
                "--detach",
                *place,
                *confined,
                f"--volume={workdir}:/work",
                *arguments,
                *job,
                *own,
                "--",
                *trainer,
            )
        for index, task in enumerate(tasks):
            assert task.wait() == 0, task.logs()
            assert f"tfsup {VERSION}\n" in task.logs()
            assert "warn" not in task.logs()
            step = workdir / f"ckpt-{index}/step.txt"
            assert (step.read_text(), step.stat().st_uid) == ("2\n", NOBODY)
    finally:
        docker("rm", "--force", *(task.name for task in tasks), check=False)


@pytest.mark.docker
def test_dockerfile_builds_a_binary_that_runs_in_an_empty_image():
    tag = f"tfsup-test-{uuid.uuid4().hex[:8]}"
    docker("build", "--force-rm", "--build-arg", f"BASE={image('base')}", "--tag", tag, ROOT, timeout=800)
    try:
        run = ["run", "--rm", "--network", "none", tag]
        # The only program in the image is tfsup, so it supervises itself.
        assert "curl" in docker(*run, "--", "/tfsup", "--version").stdout
        assert docker(*run, "--", "/bin/sh", check=False).returncode == 127
    finally:
        docker("rmi", "--no-prune", tag)
