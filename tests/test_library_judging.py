"""The judge of the libraries' jobs, in conformance/libraries/judging.py."""

import math
import sys
from pathlib import Path

import pytest

from conformance.libraries.judging import JobError, first_difference, run_job


def job(tmp_path, source):
    path = tmp_path / "some_job.py"
    path.write_text(source)
    return path


def test_a_job_runs_in_a_folder_that_is_then_removed(tmp_path):
    source = "import json, os; print('epoch 1'); print(json.dumps({'in': os.getcwd(), 'files': os.listdir()}))"
    result, seconds = run_job(job(tmp_path, source), sys.executable)
    assert result["files"] == [] and not Path(result["in"]).exists() and seconds > 0


def test_the_launcher_gives_a_job_clorch(tmp_path):
    source = "import json, sys, torch; print(json.dumps({'clorch': torch is sys.modules.get('clorch')}))"
    assert run_job(job(tmp_path, source), sys.executable, clorch=True).result == {"clorch": True}


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("print('{\"a\": 1}'); raise KeyError('lost')", "exit status 1: KeyError: 'lost'"),
        ("print('{\"a\": 1}'); print('done')", "not a JSON object"),
        ("print({})", "not a JSON object"),
        ("", "not a JSON object"),
    ],
)
def test_a_job_with_no_result_fails(tmp_path, source, reason):
    with pytest.raises(JobError, match=reason):
        run_job(job(tmp_path, source), sys.executable)


def test_a_job_that_hangs_fails(tmp_path):
    with pytest.raises(JobError, match="did not finish"):
        run_job(job(tmp_path, "import time; time.sleep(60)"), sys.executable, timeout=0.1)


def test_rounding_is_no_difference():
    assert first_difference({"a": [100.009, 9e-6, math.inf], "b": "x"}, {"b": "x", "a": [100.0, 0.0, math.inf]}) is None


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (100.011, 100.0),
        (2e-5, 0.0),
        (1.0, math.inf),
        (math.nan, math.nan),
        (1000001, 1000000),
        (1, 1.0),
        (True, 1),
        ([1.0], [1.0, 2.0]),
        ({"a": 1}, {"a": 1, "b": 2}),
        (None, []),
    ],
)
def test_the_first_difference_is_named(ours, theirs):
    found = first_difference({"loss": [0.5, ours, 1]}, {"loss": [0.5, theirs, 2]})
    assert found.startswith("result['loss'][1]: ")
