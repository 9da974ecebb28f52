channels:
  - conda-forge
dependencies:
  - python=3.12
  - pyopencl
  - numpy
  - pillow
  - ray-core
  - distributed
  - uvloop
  - celery
  - redis-py
  - redis-server
  - tifffile
  - h5py
  - hdf5plugin
  - libdeflate
  - zarr
