"""The Waymo Open Dataset's Perception segments, v1 and v2."""
