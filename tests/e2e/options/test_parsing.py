"""Flags, variables, help, the log and `tfsup plan`."""

import json
import re

import pytest

from harness.process import ROOT


def plan(tfsup, *args, **options):
    done = tfsup.run("plan", "--json", *args, **options)
    assert done.returncode == 0
    return json.loads(done.stdout)


def test_a_flag_beats_a_variable_which_beats_the_default(tfsup):
    env = {"TFSUP_GRACE": "30s", "TFSUP_JOIN_TIMEOUT": "1m", "TFSUP_LOG_LEVEL": ""}
    settings = plan(tfsup, "--join-timeout=2m", env=env)["settings"]
    assert settings["join-timeout"] == {"value": "2m", "origin": "flag"}
    assert settings["grace"] == {"value": "30s", "origin": "variable"}
    assert settings["log-level"] == {"value": "info", "origin": "default"}
    assert settings["stop-timeout"] == {"value": "20s", "origin": "default"}


def test_repeated_flags_add_up_and_replace_the_variable(tfsup):
    env = {"TFSUP_MAP_EXIT": "1:11,2:12"}
    assert tfsup.run("sh", "-c", "exit 2", env=env).returncode == 12
    flags = ["--map-exit", "3:13", "--map-exit", "4:14"]
    assert [tfsup.run(*flags, "sh", "-c", f"exit {n}", env=env).returncode for n in (2, 3, 4)] == [2, 13, 14]


@pytest.mark.parametrize(
    ("word", "on"), [("1", 1), ("TRUE", 1), ("Yes", 1), ("on", 1), ("0", 0), ("No", 0), ("OFF", 0)]
)
def test_switches(tfsup, word, on):
    assert bool(plan(tfsup, env={"TFSUP_INIT_ONLY": word})["env"]) != on


BAD_VALUES = [
    ("workers", "a:99999"),
    ("workers", "n[1-999999999]"),
    ("hosts", "a,,b:x"),
    ("num-workers", "-1"),
    ("num-workers", "4097"),
    ("num-chiefs", "2"),
    ("role", "master"),
    ("index", "x"),
    ("rank", "1.5"),
    ("port", "0"),
    ("port", "65536"),
    ("join-timeout", "soon"),
    ("init-only", "maybe"),
    ("user", "no-such-user"),
    ("groups", "no-such-group"),
    ("keep-caps", "FLY"),
    ("seccomp", "strict"),
    ("allow-syscall", "no_such_call"),
    ("tf-config-file", "/tmp/nothing-to-write"),
    ("grace", "10 s"),
    ("stop-timeout", "-1"),
    ("stop-signal", "HALT"),
    ("stop-signal", "0"),
    ("stop-signal", "STOP"),
    ("gang", "maybe"),
    ("job-id", "x" * 128),
    ("token-file", "/no/such/file"),
    ("max-restarts", "-1"),
    ("peer-timeout", "0"),
    ("hang-timeout", "never"),
    ("hang-watch", "needs-a-timeout"),
    ("linger", "long"),
    ("on-done", "sleep"),
    ("checkpoint-dir", "$HOME/ckpt"),
    ("checkpoint-url", "~/store"),
    ("rewrite", "TERM"),
    ("rewrite", "KILL:TERM"),
    ("rewrite", "TERM:INT,TERM:HUP"),
    ("signal-group", "2"),
    ("map-exit", "1:256"),
    ("checkpoint-url", "ftp://host/path"),
    ("checkpoint-url", "s3://bucket/needs-a-directory"),
    ("health", "name:80"),
    ("health", "127.0.0.1"),
    ("log-format", "xml"),
    ("log-level", "loud"),
]


@pytest.mark.parametrize(("name", "value"), BAD_VALUES)
def test_a_bad_value_is_refused_with_the_name_and_a_hint(tfsup, workdir, name, value):
    variable = "TFSUP_" + name.upper().replace("-", "_")
    for done in tfsup.run(f"--{name}={value}", "touch", "ran"), tfsup.run("touch", "ran", env={variable: value}):
        assert done.returncode == 125
        assert f"--{name}" in done.stderr
        assert "hint: " in done.stderr
    assert not (workdir / "ran").exists()


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "no command"),
        (["--grace"], "--grace needs a value"),
        (["--user", "--", "true"], "--user needs a value"),
        (["--wrokers", "a", "true"], "did you mean --workers?"),
        (["-workers", "a", "true"], "did you mean --workers?"),
        (["--checkpoint", "a", "true"], "did you mean --checkpoint-"),
        (["status", "a", "b"], "takes one address"),
        (["--token", "secret", "true"], "set TFSUP_TOKEN"),
        (["--workers=a", "--checkpoint-dir=a", "--checkpoint-url=b", "--tf-config-file=a/t", "true"], "lies in"),
        (["--json", "true"], "--json does not apply"),
        (["health", "extra"], "unexpected argument"),
        (["--grace", "5", "--stop-timeout", "6", "true"], "longer than --grace"),
        (["--checkpoint-dir", "a", "--checkpoint-url", "a/b", "true"], "inside one another"),
        (["--workers", "a,b", "echo", "%checkpoint_path%"], "set --checkpoint-dir"),
    ],
)
def test_a_mistake_is_explained(tfsup, args, words):
    done = tfsup.run(*args)
    assert (done.returncode, done.stdout) == (125, "")
    assert words in done.stderr


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["--tf-config-file", "/no/such/file", "true"], 125, "--tf-config-file"),
        (["--checkpoint-dir", "d", "--checkpoint-url", "s3://bucket/x", "true"], 123, "AWS_ACCESS_KEY_ID"),
        (["no-such-program"], 127, "no-such-program"),
        (["--user", "no-such-user", "--map-exit", "125:1", "true"], 1, "--user"),
    ],
)
def test_a_fault_of_this_task_does_not_wait_for_the_peers(tfsup, args, code, words):
    done = tfsup.run("--workers", "127.0.0.1:7001,127.0.0.1:7002", "--index", "0", *args)
    assert done.returncode == code
    assert words in done.stderr


def test_plan_hides_the_secrets_of_a_url_that_it_passes_on(tfsup):
    args = ["--checkpoint-dir", "az://user:hunter2@box/job?sig=s3cret&v=1", "--", "echo", "%checkpoint_path%"]
    for text in tfsup.run("plan", *args).stdout, tfsup.run("plan", "--json", *args).stdout:
        assert "@box/job?" in text
        assert "hunter2" not in text
        assert "s3cret" not in text


def test_a_mistyped_variable_is_a_warning(tfsup):
    done = tfsup.run("true", env={"TFSUP_STOP_TIMOUT": "5"})
    assert done.returncode == 0
    assert re.search("warning: TFSUP_STOP_TIMOUT .*did you mean TFSUP_STOP_TIMEOUT", done.stderr)


def test_what_kubernetes_injects_is_ignored(tfsup):
    env = {
        "TFSUP_PORT": "tcp://10.0.0.1:8222",
        "TFSUP_SERVICE_HOST": "10.0.0.1",
        "TFSUP_SERVICE_PORT_HTTP": "8222",
        "TFSUP_PORT_8222_TCP_ADDR": "10.0.0.1",
        "TFSUP_WORKERS_PORT": "udp://10.0.0.2:53",
    }
    done = tfsup.run("true", env=env)
    assert (done.returncode, done.stderr) == (0, "")


def test_after_two_dashes_a_word_is_never_a_subcommand(tfsup, workdir):
    (workdir / "plan").write_text("#!/bin/sh\necho mine\n")
    (workdir / "plan").chmod(0o755)
    assert tfsup.run("--", "plan", env={"PATH": workdir}).stdout == "mine\n"


def test_placeholders_are_replaced_once_and_other_text_stays(tfsup, workdir):
    directory = "a b/%rank%'$(x)"
    done = tfsup.run("--checkpoint-dir", directory, "printf", "%s\\n", "-d=%checkpoint_path%", "%role%-%index%%x%100%")
    assert done.stdout.splitlines() == [f"-d={workdir}/{directory}", "worker-0%x%100%"]
    assert (workdir / directory).is_dir()


def test_a_url_as_directory_is_only_passed_on(tfsup, workdir):
    done = tfsup.run("--checkpoint-dir", "gs://bucket/run", "sh", "-c", "echo $TFSUP_CHECKPOINT_DIR %checkpoint_path%")
    assert done.stdout == "gs://bucket/run gs://bucket/run\n"
    assert not list(workdir.iterdir())


def test_a_new_volume_goes_to_the_user_and_a_used_one_keeps_its_owner(tfsup, workdir):
    for name in "new", "used":
        (workdir / name).mkdir()
    (workdir / "used/data").touch()
    for name, owner in ("new", 1234), ("used", 0), ("made/here", 1234):
        assert tfsup.run("--user", "1234", "--checkpoint-dir", name, "true").returncode == 0
        assert (workdir / name).stat().st_uid == owner


def test_plan_shows_all_and_touches_nothing(tfsup, workdir):
    args = ["--workers", "127.0.0.1:7001,127.0.0.1:7002", "--index", "1", "--checkpoint-dir", "d", "--"]
    args += ["touch", "%checkpoint_path%", "it's"]
    shown = plan(tfsup, *args)
    assert list(shown) == ["platform", "tf_config", "env", "command", "settings", "platform_from"]
    assert shown["tf_config"]["task"] == {"type": "worker", "index": 1}
    assert shown["command"] == ["touch", f"{workdir}/d", "it's"]
    text = tfsup.run("plan", *args, env={"TFSUP_GRACE": "30"}).stdout
    assert "Task: worker-1, rank 1 of 2" in text
    assert re.search(r"--grace +30 +\(TFSUP_GRACE\)", text)
    assert f"Command: touch {workdir}/d 'it'\\''s'" in text
    assert not list(workdir.iterdir())


def test_the_log_keeps_users_text_on_one_line(tfsup):
    value = 'x\ntfsup: forged\x1b[2J"\\ é'
    text = tfsup.run("--grace", value, "true").stderr
    assert len(text.splitlines()) == 2
    assert "\x1b" not in text
    entry = json.loads(tfsup.run("--grace", value, "--log-format", "json", "true").stderr)
    assert value in entry["message"]
    assert entry["level"] == "error"
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", entry["time"])
    assert "30s" in entry["hint"]


def test_every_line_of_a_json_log_is_json(tfsup):
    args = ["--workers", "127.0.0.1", "--checkpoint-dir", "d", "--checkpoint-url", "s", "touch", "d/file"]
    done = tfsup.run(*args, env={"TFSUP_LOG_FORMAT": "json"})
    entries = [json.loads(line) for line in done.stderr.splitlines()]
    assert entries[-1]["task"] == "worker-0"
    assert tfsup.run("--log-level", "warn", *args).stderr == ""


def test_help_and_the_reference_list_every_setting(tfsup, programs):
    help_text = tfsup.run("--help").stdout
    reference = programs.run(ROOT / "build/tfsup-docs").stdout
    for name in plan(tfsup)["settings"]:
        assert f"--{name}" in help_text
        assert f"--{name}" in reference
    assert reference in (ROOT / "docs/options.md").read_text(), "run make docs"
    assert "--ready" in tfsup.run("health", "--help").stdout


def test_plan_hides_the_secrets_of_the_code_and_the_input(tfsup):
    args = ["--code", "https://me:hunter2@box/a.zip?sig=s3cret", "--input-path", "az://box/data?sig=s3cret"]
    for form in [], ["--json"]:
        text = tfsup.run("plan", *form, *args, "--", "echo", "%input_path%").stdout
        assert "https://me:***@box/a.zip?***" in text
        assert text.count("az://box/data?***") >= 2
        assert "hunter2" not in text
        assert "s3cret" not in text


def test_plan_checks_the_code_options(tfsup):
    refusal = tfsup.run("plan", "--code", "a.zip", "--code-sha256", "abc")
    assert (refusal.returncode, "not 64 hexadecimal digits" in refusal.stderr) == (125, True)
