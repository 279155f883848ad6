from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase


class StubDriver(DriverBase):
    @classmethod
    def is_active(cls):
        return True

    def get_current_target(self):
        return GPUTarget(backend="cpu", arch=0, warp_size=1)


# Triton looks for a concrete class, but its interpreter calls none of the missing methods.
StubDriver.__abstractmethods__ = frozenset()
