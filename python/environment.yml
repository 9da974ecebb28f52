# What the Python client's tests and type checks need.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - coverage>=7.13
  - h5py
  - hatchling
  - ipykernel
  - mypy
  - nbclient
  - numpy
  - pandas
  - pip
  - pytest
  - scipy
  - tqdm
  - zarr
