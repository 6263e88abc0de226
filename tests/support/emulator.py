"""The settings, counters and memory of the emulated GPU of tests/emulator."""

import ctypes
from contextlib import contextmanager
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint32, c_void_p

import torch

from support.compiled import BUILD

FOLDER = BUILD / "lib" / "emulator"
DLPACK_CUDA = 2

capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLTensorHead(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("dtype", c_uint32),
        ("shape", ctypes.POINTER(c_int64)),
    )


def head_of(capsule):
    return DLTensorHead.from_address(capsule_pointer(capsule, b"dltensor"))


class DeviceTensor:
    """Has the layout of `host`, and its elements at `address` on a GPU."""

    def __init__(self, host, address, device):
        self.host, self.address, self.device = host, address, device

    def __dlpack__(self, **_):
        capsule = torch.utils.dlpack.to_dlpack(self.host)
        head = head_of(capsule)
        head.data, head.device_type, head.device_id = self.address, DLPACK_CUDA, self.device
        return capsule

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.device


class PendingTensor(DeviceTensor):
    """Its elements are still to be written, on a stream of its own, when `event` is reached."""

    def __init__(self, host, address, emulator, event):
        super().__init__(host, address, 0)
        self.emulator, self.event = emulator, event

    def __dlpack__(self, stream=None, **_):
        assert stream != 0, "DLPack forbids it, since it could mean either default stream"
        consumer = c_void_p(None if stream == 1 else stream)
        self.emulator.call("cuStreamWaitEvent", consumer, self.event, 0)
        return super().__dlpack__()


class Emulator:
    """`emulator[name]` is a counter or a setting."""

    def __init__(self):
        self.library = ctypes.CDLL(FOLDER / "libcuda.so.1")
        self.library.emulator_value.restype = ctypes.POINTER(c_int64)

    def __getitem__(self, name):
        return self.library.emulator_value(name.encode())[0]

    def __setitem__(self, name, value):
        self.library.emulator_value(name.encode())[0] = value

    @contextmanager
    def setting(self, name, value):
        old, self[name] = self[name], value
        try:
            yield
        finally:
            self[name] = old

    def count(self, names, work):
        before = [self[name] for name in names]
        work()
        return [self[name] - old for name, old in zip(names, before, strict=True)]

    def blocks_of(self, work):
        """For each of its launches, of which it may have 64."""
        first = self["cuLaunchKernel"] + 1
        work()
        return [
            self[f"blocks_of_launch_{n % 64}"] for n in range(first, self["cuLaunchKernel"] + 1)
        ]

    def call(self, name, *arguments):
        assert self.library.cuCtxPushCurrent_v2(c_void_p(1)) == 0
        assert getattr(self.library, name)(*arguments) == 0
        assert self.library.cuCtxPopCurrent_v2(None) == 0

    def copy(self, target, source, size):
        self.call("cuMemcpyAsync", c_void_p(target), c_void_p(source), c_size_t(size), None)
        self.call("cuCtxSynchronize")

    def new_stream(self):
        self.call("cuStreamCreate", byref(stream := c_void_p()), 0)
        return stream

    def upload(self, tensor, device=0):
        storage, address = tensor.untyped_storage(), c_void_p()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(storage.nbytes()))
        self.copy(address.value, storage.data_ptr(), storage.nbytes())
        return DeviceTensor(tensor, address.value + tensor.data_ptr() - storage.data_ptr(), device)

    def upload_later(self, tensor):
        """`tensor` is dense."""
        address, event, stream = c_void_p(), c_void_p(), self.new_stream()
        size = c_size_t(tensor.nbytes)
        self.call("cuMemAlloc_v2", byref(address), size)
        self.call("cuMemcpyAsync", address, c_void_p(tensor.data_ptr()), size, stream)
        self.call("cuEventCreate", byref(event), 0)
        self.call("cuEventRecord", event, stream)
        return PendingTensor(tensor, address.value, self, event)

    def download(self, array, stream=None):
        """`array` is dense, and of f32. Only `stream` is waited for, if there is one."""
        capsule = array.__dlpack__(stream=stream and stream.value)
        head = head_of(capsule)
        assert head.device_type == DLPACK_CUDA
        tensor = torch.empty(head.shape[: head.rank])
        if stream is None:
            self.call("cuCtxSynchronize")
        target, size = c_void_p(tensor.data_ptr()), c_size_t(tensor.nbytes)
        self.call("cuMemcpyAsync", target, c_void_p(head.data), size, stream)
        self.call("cuStreamSynchronize", stream)
        return tensor
