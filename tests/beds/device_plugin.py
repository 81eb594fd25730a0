"""A device plugin that offers the kubelet GPUs which do not exist.   usage: device_plugin.py DEVICE_ID..."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

DIRECTORY = "unix:/var/lib/kubelet/device-plugins"


def field(number, value):
    """A string or a message, as a field of a protocol buffer."""
    value = value.encode() if isinstance(value, str) else value
    size, rest = b"", len(value)
    while rest > 127:
        size, rest = size + bytes([rest & 127 | 128]), rest >> 7
    return bytes([number << 3 | 2]) + size + bytes([rest]) + value


def serve(device_ids):
    def list_and_watch(request, context):
        yield b"".join(field(1, field(1, device) + field(2, "Healthy")) for device in device_ids)
        threading.Event().wait()

    methods = {
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(lambda request, context: field(1, b"")),
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda request, context: b""),
    }
    server = grpc.server(ThreadPoolExecutor(4))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"{DIRECTORY}/fake.sock")
    server.start()
    register = grpc.insecure_channel(f"{DIRECTORY}/kubelet.sock").unary_unary(
        "/v1beta1.Registration/Register"
    )
    register(field(1, "v1beta1") + field(2, "fake.sock") + field(3, "nvidia.com/gpu"), wait_for_ready=True)
    server.wait_for_termination()


if __name__ == "__main__":
    serve(sys.argv[1:])
