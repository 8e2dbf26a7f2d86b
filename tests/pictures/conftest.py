import pytest


def pytest_itemcollected(item):
    # pytest resets the filter by which the package quiets Pillow's notes on odd tags.
    item.add_marker(pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin"))
