# The loaders need the prepared photos and project of the whole suite, and not the empty ones of tests/data.
from tests.conftest import photos, project  # noqa: F401
