import shutil
import subprocess
import sys

from tests.site.server import ROOT


def test_run_py_installs_only_when_needed_and_keeps_standard_output_clean(tmp_path):
    checkout, elsewhere = tmp_path / "checkout", tmp_path / "elsewhere"
    (checkout / "ctqa_site").mkdir(parents=True)
    shutil.copy(ROOT / "run.py", checkout)
    (checkout / "ml.py").write_text("NAME = 'ours'")
    (checkout / "ctqa_site" / "__main__.py").write_text(
        "import ml, os, sys; print(ml.NAME, os.listdir(), sys.argv[1:]); sys.exit(3)"
    )
    elsewhere.mkdir()
    (elsewhere / "ml.py").write_text("NAME = 'stray'")

    def run(requirements):
        (checkout / "requirements.txt").write_text(requirements)
        command = [sys.executable, checkout / "run.py", "analyze", "my scans"]
        return subprocess.run(command, cwd=elsewhere, capture_output=True, text=True)

    first, second = run(""), run("")
    assert (first.returncode, first.stdout) == (3, "ours ['ml.py'] ['analyze', 'my scans']\n")
    assert "Installing" in first.stderr
    assert (second.stdout, second.stderr) == (first.stdout, "")

    broken = run("not a requirement")
    assert (broken.returncode, broken.stdout, "failed" in broken.stderr) == (1, "", True)
