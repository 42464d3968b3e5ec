#!/usr/bin/env bash
# Installs cudamagic and JupyterLab into the Python on the PATH, and fails unless a kernel then runs.
# The Dockerfile runs this, and so does .ci/run.
set -euo pipefail
cd "$(dirname "$0")/.."

python3 -m pip install -q --no-cache-dir --root-user-action=ignore . jupyterlab
cudamagic doctor
