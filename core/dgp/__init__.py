"""The DGP reader: from a SOURCE to scenes, samples, sensor data and labels."""
