"""nuScenes' format, which Lyft Level 5 and T4 use too."""
