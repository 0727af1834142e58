"""Finds, tracks and locates bottles on a live camera, and restarts any node that dies."""

from launch import LaunchDescription
from launch.actions import OpaqueFunction, RegisterEventHandler
from launch.event_handlers import OnProcessExit

from bottle_perception.errors import InputError
from bottle_perception.nodes import launching
from bottle_perception.outputs import folder_name, refuse_used

ARGUMENTS = {
    "camera": ("camera", str, "A running driver's topics, such as /camera/camera. Empty opens the camera itself."),
    "image": ("image", str, "The driver's colour topic. Empty means color/image_raw."),
    "aligned": ("aligned", bool, "Take the driver's aligned_depth_to_color."),
    "compressed": ("compressed", bool, "Take the driver's compressed topics."),
    "serial": ("serial", str, "The camera's serial number. Empty means the first one found."),
    "profile": ("profile", str, "The colour stream. Empty means 1280x720x30."),
    "exposure": ("exposure", float, "In the SDK's units. Empty is automatic."),
    "playback": ("playback", str, "A RealSense recording that the SDK plays in a loop, in place of a camera."),
    "target_frame": ("target_frame", str, "The frame of detections_3d, such as odom. Empty means the camera's."),
    **launching.COMMON,
}
BAD_INPUT = 2


def generate_launch_description():
    return LaunchDescription([*launching.declarations(ARGUMENTS), OpaqueFunction(function=start_nodes)])


def start_nodes(context):
    values = launching.values_of(context, ARGUMENTS)
    driver, namespace = values.get("camera", "").rstrip("/"), values.get("namespace", "").strip("/")
    if not driver and values.keys() & {"aligned", "compressed"}:
        raise RuntimeError("aligned:= and compressed:= choose among a driver's topics. Add camera:=/camera/camera")
    launching.claim(context, namespace)
    try:
        refuse_used(out := folder_name(values.get("out"), "robot").absolute())
    except InputError as error:
        raise RuntimeError(str(error)) from None
    values |= {"out": str(out), "source": "camera", "driver": bool(driver), "lasting_ids": True, "await_metrics": False}
    depth = "aligned_depth_to_color/image_raw" if "aligned" in values else "depth/image_rect_raw"
    topics = {"color/image_raw": values.get("image", "color/image_raw"), "color/camera_info": "color/camera_info"}
    topics |= {"depth/image_rect_raw": depth, "depth/camera_info": f"{depth.partition('/')[0]}/camera_info"}
    remappings = [(ours, f"{driver}/{theirs}") for ours, theirs in topics.items() if driver]
    roles = ["camera", "detector", "localizer", "logger", "visualizer", *["recorder"] * ("record" in values)]
    nodes = [launching.node(role, values, remappings=remappings, respawn=True, respawn_delay=0.2) for role in roles]
    name = driver.rpartition("/")[2] or namespace.replace("/", "_") or "camera"
    guards = [RegisterEventHandler(OnProcessExit(target_action=node, on_exit=stop_on_bad_input)) for node in nodes]
    return guards + nodes + launching.viewers(values, values.get("target_frame", f"{name}_link"))


def stop_on_bad_input(event, context):
    """A restart cannot mend a wrong setting."""
    if event.returncode == BAD_INPUT and not context.is_shutdown:
        raise RuntimeError(f"{event.process_name} refused its settings. Its message is above.")
