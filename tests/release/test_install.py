"""What pip makes of the source."""

import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.cli.test_commands import folder_of_namesakes

ROOT = Path(__file__).parents[2]
FOLDERS = ("flows", "tasks", "storage", "migrations")


def build(kind, source, folder, **settings):
    hook = f"import scikit_build_core.build as b; b.build_{kind}({str(folder)!r}, {settings!r})"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(
        [sys.executable, "-c", hook], cwd=source, env=os.environ | {"PATH": path}, check=True
    )
    [built] = folder.glob("cuzk-*")
    return built


def source_files(folder):
    wanted = (".py", ".pyi", ".json", ".html", ".binpb", ".gz", ".cu")
    return {str(p.relative_to(ROOT)) for p in (ROOT / folder).rglob("*") if p.suffix in wanted}


def test_the_wheel_has_one_name_and_every_folder_inside_it(tmp_path):
    with zipfile.ZipFile(build("wheel", ROOT, tmp_path, **{"wheel.cmake": "false"})) as wheel:
        names = set(wheel.namelist())
    assert {name.partition("/")[0] for name in names if ".dist-info/" not in name} == {"cuzk"}
    assert names >= source_files("cuzk") | {f"cuzk/{n}" for f in FOLDERS for n in source_files(f)}


@pytest.mark.long
def test_a_wheel_from_the_sdist_runs_the_demo_among_a_users_own_modules(tmp_path):
    with tarfile.open(build("sdist", ROOT, tmp_path / "sdist")) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    [source] = (tmp_path / "source").iterdir()
    wheel, python = build("wheel", source, tmp_path / "wheel"), tmp_path / "env/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    install = ["--quiet", "--python", python, "install", "--no-deps", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    # The dependencies are borrowed; cuzk is not, since the environment's own comes first.
    borrowed = "\n".join(path for path in sys.path if path.endswith("site-packages"))
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(borrowed)

    for name in FOLDERS:
        (tmp_path / name).mkdir()
        (tmp_path / name / "mine.py").touch()
    script = (
        f"import {', '.join(f'{name}.mine' for name in FOLDERS)}, cuzk.cli as cli\n"
        f"assert cli.__file__.startswith({str(tmp_path / 'env')!r})"
    )
    subprocess.run([python, "-c", script], cwd=tmp_path, check=True)

    folder = folder_of_namesakes(tmp_path / "work")
    result = subprocess.run(
        [tmp_path / "env/bin/cuzk", "demo", "wpost-2k", "--backend=cpu", "--json"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(folder), "CUZK_HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
    )
    assert json.loads(result.stdout)["status"] == "completed", result.stderr
