import json
import os
import sys
from pathlib import Path

import pytest

from bottle_perception.nodes.transport import PROFILE_VARIABLES, apply_profile

HASHES = {
    "Detection2DArray": "214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968",
    "Detection3DArray": "793f5eab9595ac1c0da07873cc859db42eae51f0ee76056db8562515d830e018",
    "LabelInfo": "3d37df4015cdf660cc851c51897f2acd957e1ca6205ba0a99aebffb9406b0783",
    "VisionInfo": "95d3116a17484ad91c9a2686e1d54890bbfc3ff6c6a2de137738c4950d45d284",
}


@pytest.mark.parametrize("name", HASHES)
def test_our_vision_msgs_have_the_official_type_hashes(name):
    folder = Path(sys.prefix, "share", "vision_msgs", "msg")
    if not folder.exists():
        pytest.skip("vision_msgs was not generated in this environment")
    assert (
        json.loads((folder / f"{name}.json").read_text())["type_hashes"][0]["hash_string"] == f"RIHS01_{HASHES[name]}"
    )


@pytest.mark.parametrize(
    ("given", "variable", "file"),
    [
        ({}, 0, "fastdds.xml"),
        ({"ROS_DISTRO": "jazzy", "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, 1, "fastdds_localhost.xml"),
        ({"ROS_DISTRO": "humble", "ROS_LOCALHOST_ONLY": "1"}, 1, "fastdds_localhost.xml"),
        ({PROFILE_VARIABLES[1]: "mine.xml"}, 1, "mine.xml"),
    ],
)
def test_the_profile_is_applied_unless_the_user_has_one(given, variable, file, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(given))
    apply_profile()
    assert {name: Path(os.environ[name]).name for name in PROFILE_VARIABLES if name in os.environ} == {
        PROFILE_VARIABLES[variable]: file
    }
