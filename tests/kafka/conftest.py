from tests.roles.conftest import bench

__all__ = ["bench"]
