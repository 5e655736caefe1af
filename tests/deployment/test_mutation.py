import subprocess
import sys

import pytest

from tests.site.server import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="The cap on memory needs Linux")
def test_damaged_samples_give_results_or_refusals():
    command = [sys.executable, "-m", "tests.deployment.mutation", "--cases", "8"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "'result'" in done.stdout
    assert "'refusal'" in done.stdout
