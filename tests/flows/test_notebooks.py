"""The Python jobs work where there is no importable `__main__`."""

import subprocess
import sys

import nbformat
from nbclient import NotebookClient

ENVIRONMENT = """
import gymnasium, numpy as np, cavvy

class Steps(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place += 1
        return np.float32([self.place]), 2.5, self.place == 7, False, {}
"""
TRAIN = """
settings = {"n_envs": 2, "n_steps": 16, "batch_size": 32, "n_epochs": 1}
cavvy.train("ppo", Steps, steps=64, seeds=2, workers=2, name="steps", settings=settings)
"""


def test_an_unguarded_script_runs_once_with_two_workers(tmp_path):
    script = tmp_path / "script.py"
    report = 'print(cavvy.evaluate("run:steps", env=Steps, episodes=2).to_json()["return"]["mean"])'
    script.write_text("\n".join(['print("top")', ENVIRONMENT, TRAIN, report]))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["top", "17.5"]
    assert "top\n" not in done.stderr


def execute(folder, *cells):
    """Each cell's outputs, from a new kernel."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    resources = {"metadata": {"path": folder}}
    NotebookClient(notebook, timeout=120, allow_errors=True, resources=resources).execute()
    return [cell.outputs for cell in notebook.cells]


def shown(outputs):
    assert outputs[-1].output_type == "execute_result", outputs[-1]
    return outputs[-1].data["text/html"]


def test_a_notebook_trains_and_a_new_kernel_resumes_with_the_class(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    _, trained = execute(tmp_path, ENVIRONMENT, TRAIN)
    assert "<table" in shown(trained) and "17.5" in shown(trained)

    _, refused, resumed = execute(
        tmp_path,
        ENVIRONMENT,
        'cavvy.resume("steps", steps=128)',
        'cavvy.resume("steps", steps=128, env=Steps, workers=2)',
    )
    assert refused[-1].ename == "InputError" and "env=" in refused[-1].evalue
    assert ">128<" in shown(resumed) and "completed" in shown(resumed)
