import contextlib

from headrace._src.base.config import settings


@contextlib.contextmanager
def pinned(tier, threads=None):
    before = settings.tier, settings.threads
    settings.tier, settings.threads = tier, threads or settings.threads
    try:
        yield
    finally:
        settings.tier, settings.threads = before
