"""python -m tfsup.hook, from the installed wheel."""

import hashlib
import io
import json
import re
import zipfile

import pytest

from harness.trainers import EXAMPLES


def tf_config(role="worker", index=0):
    return json.dumps({"cluster": {"worker": ["127.0.0.1:2222"]}, "task": {"type": role, "index": index}})


@pytest.fixture
def hook(installed, programs, workdir):
    (workdir / "job.py").write_text("def main(server, log_dir, context): pass")
    (workdir / "empty.py").write_text("main = 3")
    (workdir / "script.py").write_text("def main(argv): pass")
    (workdir / "needy.py").write_text("import a_missing_library")

    def run(*words, config=None):
        env = {"TF_CONFIG": tf_config() if config is None else config}
        return programs.run(installed.python, "-m", "tfsup.hook", *words, env=env)

    return run


@pytest.mark.parametrize(
    ("words", "config", "message"),
    [
        (["absent"], None, "no module absent in /"),
        (["absent.job"], None, "no module absent.job in /"),
        (["folder/job.py"], None, "give its folder to tfsup's --workdir"),
        (["empty"], None, "empty.py has no function main(server, log_dir, context)"),
        (["script.py"], None, "main(argv) in /"),
        (["job", "--context", "{'a': 1}"], None, "--context is not JSON: Expecting property name"),
        (["job", "--context", "[1]"], None, "--context must be a JSON object"),
        (["job"], "", "TF_CONFIG is not set"),
        (["job"], "{", "TF_CONFIG is not JSON"),
        (["job"], "{}", 'TF_CONFIG needs a "cluster"'),
        (["job"], tf_config(index=1), "does not list this task, worker-1"),
        (["job"], tf_config(role="ps"), "does not list this task, ps-0"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(hook, words, config, message):
    result = hook(*words, config=config)
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    assert message in line


def test_a_missing_import_of_the_module_is_not_called_a_missing_module(hook):
    result = hook("needy")
    assert result.returncode == 1
    assert 'needy.py", line 1' in result.stderr
    assert result.stderr.endswith("No module named 'a_missing_library'\n")


@pytest.mark.tensorflow
@pytest.mark.timeout(900)
def test_a_ps_and_two_workers_train_a_module_from_a_zip(installed, programs, workdir, web):
    code = io.BytesIO()
    with zipfile.ZipFile(code, "w") as archive:
        for name in ("hook_job.py", "fashion.py"):
            archive.write(EXAMPLES / name, f"job/training/{name}")
    url, digest = web.serve("/job.zip", code.getvalue()), hashlib.sha256(code.getvalue()).hexdigest()

    job = programs.run(
        *("tfsup", "local", "--num-workers", 2, "--num-ps", 1, "--checkpoint-dir", "ckpt", "--checkpoint-url", "store"),
        *("--code", url, "--code-sha256", digest, "--workdir", "job/training"),
        *("--", "python", "-m", "tfsup.hook", "hook_job", "--context", '{"steps": 300}'),
        env=installed.env,
        timeout=800,
    )
    assert job.returncode == 0
    ends = re.findall(r"^(\S+) +\| finished at step (\d+): accuracy ([\d.]+)%", job.stdout, re.MULTILINE)
    assert sorted(task for task, _, _ in ends) == ["worker-0", "worker-1"]
    for _, step, accuracy in ends:
        assert 300 <= int(step) <= 301
        assert float(accuracy) > 65

    assert programs.run("tfsup", "checkpoint", "pull", "store", "pulled", env=installed.env).returncode == 0
    assert list((workdir / "pulled").glob("model.ckpt-30[01].index"))
