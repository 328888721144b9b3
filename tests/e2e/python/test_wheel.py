"""The Python package as pip installs it."""

import platform
import zipfile

from harness.process import ROOT
from harness.trainers import PYTHON
from harness.wheel import pip_install_wheel, wheel_file

FIND = "import tfsup; print(tfsup.find_binary())"


def test_wheel_is_for_this_processor_typed_and_needs_nothing():
    assert f"-py3-none-manylinux2014_{platform.machine()}" in wheel_file().name
    with zipfile.ZipFile(wheel_file()) as wheel:
        assert "tfsup/py.typed" in wheel.namelist()
        (metadata,) = (wheel.read(name).decode() for name in wheel.namelist() if name.endswith("/METADATA"))
    assert [line for line in metadata.splitlines() if line.startswith("Requires-Dist") and "extra ==" not in line] == []


def test_binary_is_on_path_and_has_the_version_of_the_package(installed, programs):
    binary = programs.run("tfsup", "--version", env=installed.env)
    package = programs.run(installed.python, "-c", "import tfsup; print(tfsup.__version__)")
    assert binary.stdout.split()[:2] == ["tfsup", package.stdout.strip()]
    assert (installed.prefix / "bin/tfsup").read_bytes() == (ROOT / "build/stage/bin/tfsup").read_bytes()


def test_package_finds_the_binary_off_path(installed, programs):
    assert programs.run(installed.python, "-c", FIND).stdout == f"{installed.prefix}/bin/tfsup\n"


def test_package_in_a_target_folder_imports_alone_and_says_when_its_binary_is_gone(programs, workdir):
    target = workdir / "a/b/packages"
    pip_install_wheel(PYTHON, "--target", target)

    def find():
        return programs.run(PYTHON, "-S", "-c", f"import tfsup.spark, tfsup.hook; {FIND}", env={"PYTHONPATH": target})

    assert find().stdout == f"{target}/bin/tfsup\n"
    (target / "bin/tfsup").unlink()
    assert f"the tfsup binary is not at {target}/bin/tfsup" in find().stderr
