import ast
import re
import subprocess
import sys

import bottle_perception
from support.runs import ROOT

# A part imports only from those before it.
ORDER = """errors files outputs machine stopping parallel pixels boxes drawing
recordings detection tracking datasets similarity evaluation curation training runs reports audit demo replay nodes
doctor cli"""
ONLY_IN = {"rclpy": ["nodes"], "torch": ["training", "similarity"], "ultralytics": ["training"]}


def test_imports_go_one_way():
    order, package = ORDER.split(), ROOT / "bottle_perception"
    for file in package.rglob("[!_]*.py"):
        part = file.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                top, *rest = (getattr(node, "module", None) or node.names[0].name).split(".")
                assert part in ONLY_IN.get(top, [part]), file
                if top == "bottle_perception" and rest:
                    assert order.index(rest[0]) <= order.index(part), file


def loaded_after(code):
    return subprocess.check_output(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], text=True
    ).split()


def test_replay_needs_no_training_libraries_and_loads_no_telemetry(drive, tmp_path):
    modules = loaded_after(
        f"from bottle_perception.replay import replay; replay({str(drive / 'demo.bag')!r}, {str(tmp_path)!r})"
    )
    assert not {"torch", "ultralytics", "rclpy", "openvino_telemetry.main"} & set(modules)


def test_help_and_the_launch_file_load_no_heavy_library():
    assert not {"numpy", "cv2"} & set(loaded_after("import bottle_perception.cli.main, bottle_perception.files"))


def test_one_version():
    for name, pattern in (("package.xml", "<version>(.*)</version>"), ("setup.py", 'version="(.*)"')):
        assert re.search(pattern, (ROOT / name).read_text())[1] == bottle_perception.__version__
