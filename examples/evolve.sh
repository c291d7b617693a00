#!/usr/bin/env bash
# Evolves policies that trade the rate of deliveries against the time that they take.
set -euo pipefail
export PYTHONPATH="$(dirname "$0")${PYTHONPATH:+:$PYTHONPATH}"
farm evolve --env delivery:Delivery --objectives '[maximize: is_success, minimize: length]' \
  --population 20 --generations 10 --out runs/evolved
