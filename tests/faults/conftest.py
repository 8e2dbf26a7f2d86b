"""FAULTS_KILLS asks for the long set, with that many random kills. FAULTS_SEED picks another."""

import os
import random
import sys

import pytest

from tests.faults.nursery import Nursery
from tests.support.needs import need


@pytest.fixture(scope="session")
def _nursery(tmp_path_factory):
    need(sys.platform == "linux", "only on Linux is it safe to fork after these imports")
    nursery = Nursery(tmp_path_factory.mktemp("victims"))
    yield nursery
    nursery.close()


@pytest.fixture
def nursery(_nursery):
    yield _nursery
    _nursery.clear()


@pytest.fixture
def chance():
    return random.Random(int(os.environ.get("FAULTS_SEED", "0")))
