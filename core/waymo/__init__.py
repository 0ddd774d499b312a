"""Waymo's occupancy-flow and pose-estimation challenges: rendering, packing, checking and scoring, without Beam."""
