# submit run examples/exposure/job.yaml --each 'photo=examples/photos/pictures/*.png' --out out/exposure
name: exposure
code: |
  kernel void measure(global const uchar4 *photo, uint level, global uint *peak, global uint *bright) {
    uchar4 pixel = photo[get_global_id(0)];
    uint grey = (pixel.x + pixel.y + pixel.z) / 3;
    atomic_max(peak, grey);
    if (grey > level) atomic_inc(bright);
  }
params: {level: 200}
inputs:
  photo: uchar[h, w, 4]
buffers:
  peak: uint[1]
  bright: uint[1]
steps:
  - kernel: measure(photo, level, peak, bright)
    global: w * h
outputs:
  - exposure.csv = peak, bright
