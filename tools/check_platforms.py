"""Runs the quick tests on other Pythons, on Windows under Wine and on Arm under QEMU, from Debian on x86-64.

For Apple silicon it only compiles. It needs micromamba, and Debian's wine, wine64 and qemu-user-static.
Each platform is set up once, in FOLDER.

    python tools/check_platforms.py FOLDER [PLATFORM ...] [-- pytest's arguments]
"""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHONS = {version: f"python={version}" for version in ("3.12", "3.13", "3.14", "3.15")}
PYTHONS["3.14t"] = "python-freethreading=3.14"
TESTS = [f"tests/{name}" for name in ("tape", "kernels", "compiler", "frontend", "checkpoint")]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PACKAGES = [*PROJECT["dependencies"], "pytest", "pytest-xdist", "hypothesis", "mpmath", "pandas"]
PIP = ["-m", "pip", "install", "--quiet", "--only-binary", ":all:"]


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def conda(place, *packages):
    run("micromamba", "create", "--quiet", "--yes", "--prefix", place, "--channel", "conda-forge", *packages)


def wheels(site, platforms, *more):
    tags = [f"--platform={name}" for name in platforms]
    run(sys.executable, *PIP, "--target", site, "--python-version", "3.11", *tags, *PACKAGES, *more)


def python(home, is_new):
    if is_new:
        conda(home, PYTHONS[home.name], "pip")
        run(home / "bin/python", *PIP, *PACKAGES)
    return [home / "bin/python"], {"PYTHONPATH": ROOT}


def windows(home, is_new):
    def paths(*folders):
        return ";".join("Z:" + str(folder).replace("/", "\\") for folder in folders)

    settings = {
        "WINEPREFIX": home / "prefix",
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",  # Microsoft's C library, not Wine's
        "WINEPATH": paths(home / "python", home / "python/Library/bin"),
        "PYTHONPATH": paths(ROOT),
        "AUTOTAPE_CACHE_DIR": paths(home / "cache"),
    }
    if is_new:
        conda(home / "python", "--platform", "win-64", "python=3.11")
        # Later versions of NumPy call functions that Wine 8 lacks.
        wheels(home / "python/Lib/site-packages", ["win_amd64"], "numpy==2.2.6", "scipy==1.15.3", "colorama")
        run("wine", "winecfg", "-v", "win10", env=environment(settings))
    return ["wine", home / "python/python.exe"], settings


def arm(home, is_new):
    root, launcher = home / "root", home / "root/usr/bin/emulated"
    if is_new:
        for folder in ("lists/partial", "archives/partial"):
            (home / folder).mkdir(parents=True, exist_ok=True)
        (home / "status").touch()
        options = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "Dir::State": home}
        options |= {"Dir::Cache": home, "Dir::State::status": home / "status"}
        apt = ["apt-get", "-qq", *[f"-o{name}={value}" for name, value in options.items()]]
        run(*apt, "update")
        run(*apt, "install", "--download-only", "--no-install-recommends", "python3.11", "libstdc++6")
        for package in home.glob("archives/*.deb"):
            run("dpkg", "-x", package, root)
        wheels(root / "usr/lib/python3/dist-packages", ["manylinux_2_28_aarch64", "manylinux2014_aarch64"])
        # With this as its sys.executable, a test can start Python again.
        emulator = f"qemu-aarch64-static -cpu neoverse-n1 -L '{root}' -0 '{launcher}'"
        launcher.write_text(f"#!/bin/sh\nexec {emulator} '{root}/usr/bin/python3.11' \"$@\"\n")
        launcher.chmod(0o755)
    return [launcher], {"PYTHONHOME": root / "usr", "PYTHONPATH": ROOT}


def apple(home, is_new):
    home.mkdir(parents=True, exist_ok=True)
    if (home / "cache").exists():  # what comes from a cache is not compiled
        shutil.rmtree(home / "cache")
    options = {"PYTEST_PLUGINS": "apple_silicon", "PYTEST_XDIST_AUTO_NUM_WORKERS": 0}
    return [sys.executable], {"PYTHONPATH": f"{ROOT}:{ROOT / 'tools'}", **options}


def environment(settings):
    return os.environ | {name: str(value) for name, value in settings.items()}


PLATFORMS = {**dict.fromkeys(PYTHONS, python), "windows": windows, "arm": arm, "apple": apple}


def passes(home, arguments):
    command, settings = PLATFORMS[home.name](home, not (home / "ready").exists())
    (home / "ready").touch()
    settings = {"AUTOTAPE_CACHE_DIR": home / "cache", "PYTHONDONTWRITEBYTECODE": "", **settings}
    # The package is not installed, so its plugin is named; a checkout may have its entry point all the same.
    pytest = [
        "-m",
        "pytest",
        "-pno:autotape",
        "-ppytest_autotape",
        "-pno:cacheprovider",
        "--quick",
        *arguments,
    ]
    pipes = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
    }  # Wine takes no files
    with subprocess.Popen([*command, *pytest], cwd=ROOT, env=environment(settings), **pipes) as process:
        for text in iter(process.stdout.read1, b""):
            print(text.decode(errors="replace"), end="", flush=True)
    return not process.returncode


def main(words):
    end = words.index("--") if "--" in words else len(words)
    if not end or not set(words[1:end]) <= set(PLATFORMS):
        sys.exit(f"{__doc__}\nPlatforms: {', '.join(PLATFORMS)}")
    folder, arguments = Path(words[0]).resolve(), words[end + 1 :] or ["-q", "-n", "auto", *TESTS]
    outcomes = {name: passes(folder / name, arguments) for name in words[1:end] or PLATFORMS}
    for name, passed in outcomes.items():
        print(f"{name}: {'passed' if passed else 'FAILED'}")
    sys.exit(not all(outcomes.values()))


if __name__ == "__main__":
    main(sys.argv[1:])
