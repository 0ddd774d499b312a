"""`--only`, `--exclude` and `--every`: from lists and audits to each scene's `Choice`."""

from .scenes import Chosen, choose_scenes

__all__ = ["Chosen", "choose_scenes"]
