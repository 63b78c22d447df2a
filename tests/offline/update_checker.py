"""Stands in for the package with which importing TPOT would ask the network for a newer version."""


def update_check(*args, **kwargs):
    pass
