"""A virtual environment with the real `imitation`, whose pins rule it out as a dependency.

python benchmarks/peers/imitation_env.py [FOLDER]    makes it if need be, and prints its Python
"""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

RELEASE = "1.0.1"
# Left alone, uv picks a `datasets` that is too old for today's pyarrow.
REQUIREMENTS = [f"imitation=={RELEASE}", "datasets>=3"]
VARIABLES = {
    # Its policies are whole-object pickles, which torch no longer loads unasked.
    "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
"""To set in every process that runs there."""


def imitation_python(folder: str | Path | None = None) -> Path:
    """The Python in `folder`, or else in `$IMITATION_VENV` or `~/.cache/cavvy/imitation`."""
    home = Path(folder or os.environ.get("IMITATION_VENV") or "~/.cache/cavvy/imitation")
    home = home.expanduser().absolute()
    python = home / "bin" / "python"
    if not any(home.glob(f"lib/*/site-packages/imitation-{RELEASE}.dist-info")):
        torch = f"torch=={version('torch').partition('+')[0]}"
        # pip installs torch because it honours a machine's own choice of build (CPU or CUDA).
        for command in (
            [sys.executable, "-m", "venv", home],
            [python, "-m", "pip", "install", torch, "uv"],
            [python, "-m", "uv", "pip", "install", "--compile-bytecode", *REQUIREMENTS],
        ):
            subprocess.run(command, check=True, stdout=sys.stderr)
    return python


if __name__ == "__main__":
    print(imitation_python(*sys.argv[1:]))
