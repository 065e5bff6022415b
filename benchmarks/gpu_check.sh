#!/bin/bash
# Does kacim work on this GPU, and how fast? With no GPU, the same checks run on the CPU, with a small table.
set -euo pipefail
cd "$(dirname "$0")"

python gpu_check.py
if python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
    python pipelines.py --runs 8 --compile
else
    python pipelines.py --runs 2 --images 256 --image-size 32
fi
