import os
from pathlib import Path

import pytest

os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["EARTUNE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def corpora():
    default = Path(__file__).parents[2] / "shared" / "corpora"
    folder = Path(os.environ.get("EARTUNE_CORPORA", default))
    if not folder.is_dir():
        pytest.skip("needs real speech: set EARTUNE_CORPORA to the folder that holds it")
    return folder.resolve()
