import tests.support.certificates  # noqa: F401
