import re
import subprocess
import sys

from click.testing import CliRunner

from widemargin.cli import main


def test_demo():
    result = CliRunner().invoke(main, ["demo"])
    assert result.exit_code == 0
    assert float(re.search(r"accuracy +([\d.]+)%", result.output)[1]) > 97
    assert re.search(r"fit time.*certificate +converged.*duality gap", result.output, re.DOTALL)


def test_help_loads_no_numerics():
    command = [sys.executable, "-X", "importtime", "-m", "widemargin", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "demo" in result.stdout
    assert "numpy" not in result.stderr
