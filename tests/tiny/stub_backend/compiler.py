from triton.backends.compiler import BaseBackend


class StubBackend(BaseBackend):
    @staticmethod
    def supports_target(target):
        return False


# Triton looks for a concrete class, but its interpreter calls none of the missing methods.
StubBackend.__abstractmethods__ = frozenset()
