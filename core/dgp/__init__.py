"""DGP's files to the model, and the model to DGP's files."""

from .scan import Consumer, Span
from .scene import Scene
from .selection import SceneRef, Selection, Source
from .source import find_scenes

__all__ = ["Consumer", "Scene", "SceneRef", "Selection", "Source", "Span", "find_scenes"]
