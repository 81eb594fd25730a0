"""Asks the kubelet's pod-resources API which GPUs it gave to which pod."""

import re
from typing import Any
from urllib.parse import quote

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

TIMEOUT_SECONDS = 5
_LIST_METHOD = "/v1.PodResourcesLister/List"
_CHANNEL_OPTIONS = (("grpc.max_receive_message_length", 16 << 20), ("grpc.default_authority", "localhost"))
# Field numbers, from k8s.io/kubelet/pkg/apis/podresources/v1/api.proto.
_PODS = 1
_POD_NAME, _POD_NAMESPACE, _POD_CONTAINERS = 1, 2, 3
_CONTAINER_DEVICES = 2
_RESOURCE_NAME, _DEVICE_IDS = 1, 2


def pod_gpus(socket_path: str) -> dict[tuple[str, str], tuple[str, ...]]:
    """Return GPU aliases by namespace and pod name. Raises OSError or ValueError."""
    try:
        with grpc.insecure_channel(f"unix:{quote(socket_path)}", _CHANNEL_OPTIONS) as channel:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_LIST_METHOD)
            return parse_pods(call(b"", timeout=TIMEOUT_SECONDS))
    except grpc.RpcError as error:
        raise OSError(f"listing pods at {socket_path}: {error.code().name}: {error.details()}") from None


def parse_pods(reply: bytes) -> dict[tuple[str, str], tuple[str, ...]]:
    pods = {}
    for pod in _fields(reply, _PODS):
        device_ids = []
        for container in _fields(pod, _POD_CONTAINERS):
            for devices in _fields(container, _CONTAINER_DEVICES):
                if re.search("/.*(gpu|mig)", _text(devices, _RESOURCE_NAME)):
                    device_ids += [device_id.decode() for device_id in _fields(devices, _DEVICE_IDS)]
        aliases = tuple(map(_alias, dict.fromkeys(device_ids)))
        pods[_text(pod, _POD_NAMESPACE), _text(pod, _POD_NAME)] = aliases
    return pods


def _alias(device_id: str) -> str:
    card = re.sub(r"(::|/vgpu)\d+$", "", device_id)  # One replica of a shared card.
    return f"nvidia-index:{card}" if card.isdecimal() else card


def _text(message: bytes, number: int) -> str:
    return next(iter(_fields(message, number)), b"").decode()


def _fields(message: bytes, number: int) -> list[bytes]:
    """Return the strings or messages in one field. Reading them by number needs no generated code."""
    try:
        fields: Any = UnknownFieldSet(Empty.FromString(message))
    except DecodeError:
        raise ValueError("the kubelet's reply is malformed") from None
    return [field.data for field in fields if field.field_number == number and isinstance(field.data, bytes)]
