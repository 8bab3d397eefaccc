"""`--empty`, on the command line and in the Python API."""

import pytest

import cuzk


def test_the_command_writes_the_api_s_empty_sample(command, tmp_path):
    assert command("sample", "snap-2k", "--empty", "-o", tmp_path / "sample")[0] == 0
    request = cuzk.read_request(tmp_path / "sample")
    assert request == cuzk.sample("snap-2k", empty=True) != cuzk.sample("snap-2k")


@pytest.mark.parametrize(
    ("name", "named"), [("wpost-32g", "has no empty sample"), ("msm", "--empty is for circuits")]
)
def test_a_bench_that_has_no_empty_sample_is_refused_before_it_needs_a_key(command, name, named):
    code, report = command("bench", name, "--empty")
    assert code == 2 and named in str(report)
