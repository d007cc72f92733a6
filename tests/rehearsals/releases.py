"""A small library with a history, served to pip from a folder."""

import os
import zipfile

# A partitioned weight has one dimension, so the second is not there.
BAD = "def width(layer):\n    return layer.weight.shape[1]\n"
GOOD = "def width(layer):\n    return layer.in_features\n"


def files_of(name, version, source, requires=()):
    info = f"{name}-{version}.dist-info"
    metadata = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
    files = {
        f"{name}/__init__.py": source,
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *metadata, ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/top_level.txt": f"{name}\n",
    }
    return files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in files)}


def publish(home, name, version, source, requires=()):
    (home / "index").mkdir(exist_ok=True)
    with zipfile.ZipFile(home / "index" / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files_of(name, version, source, requires).items():
            wheel.writestr(path, text)


def install(home, name, version, source, requires=()):
    for path, text in files_of(name, version, source, requires).items():
        file = home / "site-packages" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)


def environment(home):
    (home / "index").mkdir(exist_ok=True)
    return {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(home / "index"),
        "XDG_CACHE_HOME": str(home / "cache"),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(home / "site-packages"), os.environ.get("PYTHONPATH")])),
    }
