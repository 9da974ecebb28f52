# What the Python client's tests and type checks need.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - coverage>=7.13
  - h5py
  - hatchling
  - hdf5plugin
  - imagecodecs
  - ipykernel
  - mypy
  - nbclient
  - numpy
  - pandas
  - pillow
  - pip
  - pytest
  - scipy
  - tifffile
  - tqdm
  - zarr
