import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tuner

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


@pytest.mark.long
@pytest.mark.timeout(600)
def test_the_commands_run_as_they_stand(tmp_path):
    install, *steps = re.findall(r"```sh\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)
    assert install.startswith("pip install")
    settings = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "FUSETUNE_HOME": str(tmp_path / "home"),
        "FUSETUNE_MAX_DISTURBANCE": "1",  # other tests run beside this one
    }
    script = ["bash", "-euo", "pipefail", "-c", "\n".join(steps)]
    done = subprocess.run(script, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Heaviest kernels" in done.stdout and "onnxruntime" in done.stdout
    assert "no slower" in (tmp_path / "summary.md").read_text()
    assert tuner.load_graph(tmp_path / "grouped.onnx", dims={"batch_size": 1, "sequence_length": 9}).submitted
