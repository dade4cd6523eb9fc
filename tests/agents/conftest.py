import tests.support.certificates
import tests.support.statements  # noqa: F401
