"""A made-up dependency. Its release 2 renames one attribute, and nothing else."""

from importlib.metadata import version


class Pool:
    def __init__(self, size):
        self.free = size

    def allocate(self, size):
        if size > self.free:
            raise MemoryError(size)
        self.free -= size
        return bytearray(size)

    def release(self, buffer):
        self.free += len(buffer)


class Device:
    def __init__(self):
        setattr(self, "supports_pools" if version("tinypool").startswith("1.") else "pools_supported", True)

    def pool(self, size):
        return Pool(size)
