"""Usage: draw.py ROWS FILE. Writes a table of random walkers."""

import sys

import numpy as np

rows = np.random.default_rng(1).uniform([0.02, 0.1, 0.5], [0.3, 2, 3], (int(sys.argv[1]), 3))
np.savetxt(sys.argv[2], rows, fmt="%.4f", delimiter=",", header="drift,noise,barrier", comments="")
