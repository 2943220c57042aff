"""What a command says before its answer, and to someone who typed it wrong."""

import shlex

from tests.commands import run_here
from tests.support import FLINK, REACT, REACT_SPANS, run, to


def test_the_java_exporters_command_line_gets_a_command_that_works(receiver):
    words = [*to(receiver), "--service-name", "my agents", "--batch-size", "50", REACT]
    refused = run(*words)
    assert (refused.returncode, receiver.spans) == (2, [])
    program, *advised = shlex.split(refused.stderr.splitlines()[-1])
    assert (program, run(*advised).returncode, len(receiver.spans)) == ("agenttrace-export", 0, REACT_SPANS)


def test_a_log_with_no_command_gets_one_and_a_misspelt_command_does_not():
    assert run(REACT).stderr.endswith(f"agenttrace-export export {REACT}\n")
    assert "No such command 'exprot'" in run("exprot", REACT).stderr


def test_the_advised_command_repeats_no_secret():
    words = "--endpoint http://127.0.0.1:1/hush1 --header a=hush2 --header=b=hush3 --redact hush4 x.log"
    assert run(*words.split()).stderr.endswith("export --endpoint ... --header ... ... --redact ... x.log\n")


def test_each_code_takes_one_line_unless_all_are_asked_for(tmp_path):
    log = tmp_path / "events-0.log"
    log.write_bytes(b'{"timestamp":\n' * 30 + min((FLINK / "python-react").glob("*.log")).read_bytes())
    (line,) = run("stats", log).stderr.splitlines()
    assert line.startswith(f"{log}:1: MALFORMED_RECORD: ")
    assert line.endswith("(and 29 more; --verbose lists them)")
    assert len(run_here("stats", "--verbose", log).stderr.splitlines()) == 30


def test_each_exit_code_has_its_meaning(tmp_path):
    cases = {
        0: [REACT],
        1: [tmp_path / "absent"],
        2: ["--batch-size", 0, REACT],
        3: ["--strict", FLINK / "killed"],
        4: [tmp_path],
    }
    assert [run("export", "--dry-run", *words).returncode for words in cases.values()] == list(cases)
