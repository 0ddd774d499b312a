COVARIANCE_FIELDS = ("var_x", "cov_xy", "cov_xz", "var_y", "cov_yz", "var_z")


def covariance_of(points: list[object]) -> None:
    return None
