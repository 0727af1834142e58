"""Gives Fast DDS room for large images, unless the user has set it up themselves."""

from __future__ import annotations

import os

from bottle_perception.files import shipped

PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")  # Versions 3 and 2.
OWN_FILES = ("DEFAULT_FASTDDS_PROFILES.xml", "DEFAULT_FASTRTPS_PROFILES.xml")  # Read from the working folder.


def own_setup() -> str | None:
    """The variable or file by which the user has set Fast DDS up."""
    variables = filter(os.environ.get, (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS"))
    return next(variables, None) or next(filter(os.path.exists, OWN_FILES), None)


def apply_profile() -> None:
    """Call it before `rclpy.init`."""
    if own_setup():
        return
    local = (
        os.environ.get("ROS_LOCALHOST_ONLY") == "1" or os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"
    )
    profile = shipped("config", "fastdds_localhost.xml" if local else "fastdds.xml")
    # Setting both would draw a warning from version 3.
    os.environ[PROFILE_VARIABLES[os.environ.get("ROS_DISTRO") in ("humble", "iron", "jazzy")]] = str(profile)


def stay_on_localhost() -> None:
    """A replay's images and detections must not reach a robot, or another replay, on the same network."""
    humble = os.environ.get("ROS_DISTRO") == "humble"
    os.environ.update({"ROS_LOCALHOST_ONLY": "1"} if humble else {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"})
