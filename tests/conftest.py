"""TPOT checks for updates, and MLflow sends telemetry. The tests use no network."""

import os
import sys
from pathlib import Path

OFFLINE = str(Path(__file__).with_name("offline"))
sys.path.insert(0, OFFLINE)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [OFFLINE, os.environ.get("PYTHONPATH")]))
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
