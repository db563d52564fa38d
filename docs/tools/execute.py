"""Run the notebooks. An error, a warning or a path of this machine in an output fails."""

import argparse
import json
import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

FOLDER = Path(__file__).resolve().parents[1] / "notebooks"
DATA = "BAYES_OASM_DATA"


def execute(path: Path, save: bool) -> None:
    """Run one notebook from a fresh kernel."""
    notebook = nbformat.read(path, as_version=4)
    if DATA not in os.environ and any(DATA in cell.source for cell in notebook.cells):
        print(f"skipped, since {DATA} is not set")
        return
    local = Config(KernelManager={"transport": "ipc"})  # opens no port
    NotebookClient(notebook, config=local, record_timing=False, store_widget_state=False).execute()
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if output.get("name") == "stderr":
                sys.exit(f"{path.name} wrote to standard error:\n{output.text}")
            if any(
                place in json.dumps(output) for place in ("site-packages", str(FOLDER.parents[1]))
            ):
                sys.exit(f"{path.name} shows a path, in the output of:\n{cell.source}")
    if save:
        nbformat.write(notebook, path)


def main() -> None:
    """Run those that are named, or all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(FOLDER.glob("*.ipynb")))
    parser.add_argument("--save", action="store_true", help="keep the new outputs")
    flags = parser.parse_args()
    os.environ.pop("MPLBACKEND", None)  # with any other than the kernel's, the plots are lost
    for path in flags.notebooks:
        print(f"== {path.name}", flush=True)
        execute(path, flags.save)


if __name__ == "__main__":
    main()
