"""Declares a node's parameters, with the defaults of `config/defaults.yaml`."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import NamedTuple

from rcl_interfaces.msg import FloatingPointRange, ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from bottle_perception.errors import InputError
from bottle_perception.files import read_yaml, shipped


class Spec(NamedTuple):
    description: str
    limits: tuple[float, float] | None = None
    writable: bool = False


def declare(node: Node, role: str, specs: Mapping[str, Spec]) -> SimpleNamespace:
    """The parameters' values."""
    defaults = read_yaml(shipped("config", "defaults.yaml"))[f"/**/{role}"]["ros__parameters"]
    values = {}
    for name, (description, limits, writable) in specs.items():
        ranges = [FloatingPointRange(from_value=limits[0], to_value=limits[1])] if limits else []
        descriptor = ParameterDescriptor(description=description, read_only=not writable, floating_point_range=ranges)
        try:
            values[name] = node.declare_parameter(name, defaults[name], descriptor).value
        except ParameterException as error:
            wanted = (
                f"a decimal number from {limits[0]} to {limits[1]}" if limits else f"a {type(defaults[name]).__name__}"
            )
            raise InputError(f"The {role}'s `{name}` must be {wanted}, such as {defaults[name]!r}.") from error
    return SimpleNamespace(**values)
