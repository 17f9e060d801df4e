"""The package as users install it, away from the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from support import ROOT, flags

PACKAGED = [
    "protositex",
    "protositex_cli",
    "ray_jobs",
    "tracking",
    "pyproject.toml",
    "README.md",
    "LICENSE",
]


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def as_wheel(source):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.whl"))


def as_git_url(source):
    run("git", "init", "--quiet", cwd=source)
    run("git", "add", ".", cwd=source)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run("git", *author, "commit", "--quiet", "--no-gpg-sign", "--message=Copy", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize(("package", "workers"), [(as_wheel, 2), (as_git_url, 1)])
def test_an_installed_package_trains_and_predicts(tmp_path, encoder, data, package, workers):
    source, environment = tmp_path / "source", tmp_path / "environment"
    source.mkdir()
    for name in PACKAGED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    venv.create(environment, symlinks=True)
    # It borrows this environment's dependencies, but not its link to the checkout.
    (site,) = environment.glob("lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python, command = environment / "bin" / "python", environment / "bin" / "protositex"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, package(source), cwd=tmp_path)
    shutil.rmtree(source)

    assert str(site) in run(python, "-c", "import ray_jobs; print(ray_jobs)", cwd=tmp_path)
    settings = flags(encoder=encoder, steps=5, workers=workers)
    run(command, "train", data, "--out", "run", *settings, cwd=tmp_path)
    record = json.loads(run(command, "predict", "run/model", "--text", "cold soup", cwd=tmp_path))
    assert list(record["scores"]) == ["food", "room", "staff"]
