"""Trace 3D vessel networks. Attributes are imported lazily, so that importing the package is fast."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
