"""Replays a recording through the player, detector, metrics and logger nodes, and ends when the files are written."""

import fcntl
import os
from urllib.parse import quote

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from bottle_perception.files import cache_folder
from bottle_perception.nodes.transport import stay_on_localhost

ROLES = ("player", "detector", "metrics", "logger")
# Each argument's parameter, type and description. One that is left empty keeps the node's default.
ARGUMENTS = {
    "bag": ("recording", str, "A bag, a video or a folder of images. Empty means the demo."),
    "topic": ("topic", str, "The bag's image topic, where it has several."),
    "rate": ("rate", float, "Empty or 0 loses no frame; 1.0 is real time."),
    "model": ("model", str, "An Ultralytics .onnx or OpenVINO export. Empty means the bottle model."),
    "conf": ("confidence", float, "The least confidence. Empty means 0.25."),
    "classes": ("classes", str, "The classes to report, joined by commas. Empty means all."),
    "backend": ("backend", str, "cuda, openvino, openvino-fp32 or cpu. Empty means the fastest."),
    "annotations": ("annotations", str, "YOLO files named frame_000123.txt, to score against."),
    "out": ("out", str, "A new or empty folder. Empty means a new one in runs/."),
}


def generate_launch_description():
    descriptions = {name: text for name, (_, _, text) in ARGUMENTS.items()}
    descriptions["namespace"] = "Keeps this replay's topics apart from a robot's, or from another replay's."
    arguments = [DeclareLaunchArgument(name, default_value="", description=text) for name, text in descriptions.items()]
    text = "Let other machines see the topics, as far as the environment allows."
    network = DeclareLaunchArgument("network", default_value="false", choices=["true", "false"], description=text)
    return LaunchDescription([*arguments, network, OpaqueFunction(function=start_nodes)])


def start_nodes(context):
    values = {}
    for name, (parameter, kind, _) in ARGUMENTS.items():
        if text := LaunchConfiguration(name).perform(context):
            try:
                values[parameter] = kind(text)
            except ValueError:
                raise RuntimeError(f"{name}:={text} is not a number. Write it like {name}:=1.0") from None
    values["lossless"] = not values.get("rate")
    parameters = {name: ParameterValue(value, value_type=type(value)) for name, value in values.items()}
    if LaunchConfiguration("network").perform(context) == "false":
        stay_on_localhost()
    namespace = LaunchConfiguration("namespace").perform(context)
    context.extend_globals({"replay_lock": claim(namespace)})  # Held for as long as the launch lives.

    def on_exit(role):
        def handle(event, context):
            if context.is_shutdown:
                return None
            if event.returncode or role in ("detector", "metrics"):
                # Raising is the one way to make `ros2 launch` exit with an error.
                raise RuntimeError(f"The {role} node ended with status {event.returncode}, so the replay failed.")
            return Shutdown(reason="the run folder is complete") if role == "logger" else None

        return handle

    return [
        Node(
            package="bottle_perception",
            executable=f"{role}_node",
            name=role,
            namespace=namespace or None,
            parameters=[parameters],
            output="screen",
            on_exit=on_exit(role),
            sigterm_timeout="60",  # Scoring a long run and drawing its report can outlast the usual 5 s.
        )
        for role in ROLES
    ]


def claim(namespace):
    """Two replays on the same topics would write down each other's frames."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    name = quote(f"{os.environ.get('ROS_DOMAIN_ID') or 0}/{namespace.strip('/')}", safe="")
    lock = (cache_folder() / f"replay-{name}.lock").open("w")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise RuntimeError("Another replay is using these topics. Wait for it, or add namespace:=NAME.") from None
    return lock
