channels:
  - conda-forge
dependencies:
  - python=3.12
  - pyopencl
  - numpy
  - ray-core
  - distributed
  - uvloop
  - celery
  - redis-py
  - redis-server
  - tifffile
