"""What pip makes of the source."""

import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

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
    wanted = (".py", ".pyi", ".json", ".html", ".binpb", ".cu")
    return {str(p.relative_to(ROOT)) for p in (ROOT / folder).rglob("*") if p.suffix in wanted}


def test_the_wheel_has_one_name_and_every_folder_inside_it(tmp_path):
    with zipfile.ZipFile(build("wheel", ROOT, tmp_path, **{"wheel.cmake": "false"})) as wheel:
        names = set(wheel.namelist())
    assert {name.partition("/")[0] for name in names if ".dist-info/" not in name} == {"cuzk"}
    assert names >= source_files("cuzk") | {f"cuzk/{n}" for f in FOLDERS for n in source_files(f)}


@pytest.mark.long
def test_a_wheel_from_the_sdist_works_beside_a_users_own_folders(tmp_path):
    with tarfile.open(build("sdist", ROOT, tmp_path / "sdist")) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    [source] = (tmp_path / "source").iterdir()
    with zipfile.ZipFile(build("wheel", source, tmp_path / "wheel")) as wheel:
        wheel.extractall(site := tmp_path / "site")
    for name in FOLDERS:
        (tmp_path / name).mkdir()
        (tmp_path / name / "mine.py").touch()
    script = (
        f"import {', '.join(f'{name}.mine' for name in FOLDERS)}, cuzk.flows.cli as cli\n"
        f"assert cli.__file__.startswith({str(site)!r})\n"
        "raise SystemExit(cli.run(['demo', 'wpost-2k', '--backend=cpu', '--home=home']))"
    )
    # With -S, an editable install's finder cannot help.
    path = os.pathsep.join(map(str, [site, *(each for each in sys.path if each != str(ROOT))]))
    environment = os.environ | {"PYTHONPATH": path}
    subprocess.run([sys.executable, "-S", "-c", script], cwd=tmp_path, env=environment, check=True)
