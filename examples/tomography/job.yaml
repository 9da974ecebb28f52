# One slice of the volume, by filtered back-projection. README.md has the commands.
name: reconstruct
source: reconstruct.cl
params:
  axis: (n - 1) / 2.0 # the detector's column that the stage turns about
inputs:
  sinogram: ushort[angles, n] # one row of the detector, at every angle
  dark: double[n]
  flat: double[n]
  theta: double[angles] # in degrees, evenly over half a turn
buffers:
  cosine: float[angles]
  sine: float[angles]
  offset: float[n]
  beam: float[n]
  ramp: float[n] # Ram and Lak's filter, by distance
  absorbed: float[angles, n]
  filtered: float[angles, n]
  slice: float[n, n]
steps:
  - fill: cosine[i] = cos(theta[i] * M_PI / 180) for i
  - fill: sine[i] = sin(theta[i] * M_PI / 180) for i
  - fill: offset[i] = dark[i] for i
  - fill: beam[i] = flat[i] - dark[i] for i
  - fill: ramp[i] = where(i == 0, 0.25, -(i % 2) / pow(M_PI * i, 2)) for i
  - kernel: absorption(sinogram, offset, beam, absorbed, n)
    global: n, angles
  - kernel: filter(absorbed, ramp, filtered, n)
    global: n, angles
  - kernel: back_project(filtered, cosine, sine, slice, axis, angles, n)
    global: n, n
outputs:
  - volume.h5 = slice
