"""`--only`, `--exclude` and `--every`: from lists and audits to each scene's `Choice`."""

from .scenes import Chosen, ChosenScenes, choose_scenes

__all__ = ["Chosen", "ChosenScenes", "choose_scenes"]
