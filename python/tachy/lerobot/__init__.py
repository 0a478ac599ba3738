"""A LeRobot policy that runs on tachy. LeRobot finds its classes by the names of this package's modules.

lerobot-rollout --policy.discover_packages_path=tachy.lerobot --policy.type=tachy --policy.model=MODEL ...
"""

from .configuration_tachy import TachyConfig
from .modeling_tachy import TachyPolicy

__all__ = ["TachyConfig", "TachyPolicy"]
