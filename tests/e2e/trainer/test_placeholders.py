"""A placeholder's value stays text, wherever it stands in what a real shell reads."""

import random

import pytest

VALUE_PIECES = [
    *"'\"\\ \t\n*?[]{}()<>|&;#~!=$`a-é",
    *("$(touch ran)", "`touch ran`", "; touch ran;", "'; touch ran; '", '"; touch ran; "', "\nEND\n", "$HOME", "${x}"),
    *("%role%", "%input_path%", "\\n", "  "),
]
INPUT = "%input_path%"
# A word as written, and what it must give with the value in place of the placeholder.
WORDS = [
    *((written, INPUT) for written in (INPUT, f"'{INPUT}'", f'"{INPUT}"', f"${{unset:-{INPUT}}}")),
    *((written, INPUT) for written in (f'"${{unset:-{INPUT}}}"', f'"${{unset:-"{INPUT}"}}"')),
    (f"'a \"{INPUT} $b\\'", f'a "{INPUT} $b\\'),
    (f'"it\'s \\"{INPUT}\\" #"', f'it\'s "{INPUT}" #'),
    (f"\"${{unset:-'{INPUT}'}}\"", f"'{INPUT}'"),
    (f'"\\{INPUT}"', f"\\{INPUT}"),
    (f"'\\{INPUT}'", f"\\{INPUT}"),
    (f'"${INPUT}"', f"${INPUT}"),
    (f"${INPUT}", f"${INPUT}"),
    ("\\'", "'"),
    ('\\"', '"'),
    ("a#", "a#"),
    ("100%%x%", "100%%x%"),
    ("$(((%index% + 2) << 1))", "4"),
    ("%role%-'%index%'\"%rank%\"", "worker-00"),
]
# Each keeps a word's text. The dot saves its last newlines.
SUBSTITUTIONS = [
    '"$(printf %s. WORD)"',
    '"$( (true); printf %s. WORD # it\'s )\n)"',
    '"$(case a in b) echo case;; a) printf %s. WORD;; esac)"',
]
NOISE = ["# it's \"a comment\n", ": <<'END'\nit's \" $(\nEND\n", ": <<-END\n\tit's\n\tEND\n", ": \\\n a\n", ""]


def make_word(rng, bash, depth=0):
    written = expected = ""
    for _ in range(rng.randint(1, 3)):
        kind = rng.random() if depth < 2 else 1
        if kind < 0.3:
            # Bash itself misreads a substitution inside backquotes inside quotes.
            text, result = make_word(rng, bash, 2 if bash and kind < 0.1 else depth + 1)
            form = rng.choice(SUBSTITUTIONS)
            if kind < 0.1:
                form, text = '"`printf %s. WORD`"', text.replace("\\", "\\\\").replace("`", "\\`")
            text, result = form.replace("WORD", text), f"{result}."
        else:
            text, result = rng.choice(WORDS)
        written, expected = written + text, expected + result
    return written, expected


def make_script(rng, bash):
    """A script, and the fields that it must print."""
    script, fields = "", []
    for _ in range(12):
        written, expected = make_word(rng, bash)
        script += rng.choice(NOISE) + f"printf '%s\\0' {written}\n"
        fields.append(expected)
    script += f"cat <<END; printf '\\0%s\\0' {INPUT}\nit's \"{INPUT}\" '{INPUT}'\nEND\n"
    return script, [*fields, f"it's \"{INPUT}\" '{INPUT}'\n", INPUT]


@pytest.mark.parametrize("how", [["--worker-cmd"], ["sh", "-c"], ["bash", "-o", "pipefail", "-ec"]], ids=" ".join)
def test_any_value_in_any_quotes_arrives_unchanged(tfsup, workdir, how):
    (workdir / "a").touch()  # for a pattern to match
    for seed in range(25):
        rng = random.Random(f"{how} {seed}")
        value = "".join(rng.choices(VALUE_PIECES, k=rng.randint(1, 8))) + rng.choice("*' \n")
        script, fields = make_script(rng, bash=how[0] == "bash")
        with (workdir / "out").open("wb") as out:
            task = tfsup.run("--health", "off", f"--input-path={value}", *how, script, stdout=out)
        printed = (workdir / "out").read_bytes().decode().split("\0")[:-1]
        assert (task.returncode, printed) == (0, [field.replace(INPUT, value) for field in fields]), seed
        assert not (workdir / "ran").exists(), seed


def test_all_three_paths_stay_text_in_a_word_and_in_a_roles_command(tfsup, workdir):
    name = "a 'b\" $(touch ran)"
    paths = ("--input-path", name, "--checkpoint-dir", f"c{name}", "--output-dir", f"o{name}", "--health", "off")
    words = ["echo", "%input_path%", "%checkpoint_path%", "%saved_model_path%"]
    for command in (words, ["--worker-cmd", " ".join(words)]):
        assert tfsup.run(*paths, *command).stdout == f"{name} {workdir}/c{name} {workdir}/o{name}\n"


@pytest.mark.parametrize(
    "shell", ["env A=1 sh -c", "nice /bin/bash +x -O extglob -c", "bash --noprofile --rcfile none -c"]
)
def test_a_value_stays_text_however_the_shell_is_started(tfsup, shell):
    assert tfsup.run("--input-path", "a; echo b", *shell.split(), "echo %input_path%").stdout == "a; echo b\n"


def test_a_shell_that_lost_the_variable_does_not_run_with_an_empty_path(tfsup):
    task = tfsup.run("--input-path", "a b", "env", "-i", "sh", "-c", "echo %input_path%/file")
    assert (task.returncode, task.stdout) == (2, "")
    assert "TFSUP_INPUT_PATH" in task.stderr


def test_a_value_does_not_join_the_syntax_beside_it(tfsup):
    script = "a=1; echo $a%index% %index%>out; cat out; %input_path% 2>/dev/null; echo $? \\%role%"
    assert tfsup.run("--input-path", "b=2", "--worker-cmd", script).stdout == "10 0\n127 %role%\n"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("cat <<'END'\n%input_path%\nEND", "read the variable TFSUP_INPUT_PATH"),
        ("echo $((%input_path% + 1))", "is not a number"),
        ("echo " + "$(" * 5000 + "%input_path%", "limit of 64"),
        ("cat " + "<<A " * 17 + "%input_path%", "limit of 16"),
    ],
    ids=["quoted here-document", "arithmetic", "deep", "many here-documents"],
)
def test_a_place_where_a_value_cannot_be_text_is_refused(tfsup, script, message):
    task = tfsup.run("--input-path", "x", "--worker-cmd", script)
    assert task.returncode == 125
    assert message in task.stderr


@pytest.mark.parametrize("end", ["'", '"', "`", "$(", "${", "$((", "<<"])
def test_an_unfinished_text_is_left_for_the_shell_to_refuse(tfsup, end):
    assert tfsup.run("--worker-cmd", f"echo %role% {end}").returncode == 2
