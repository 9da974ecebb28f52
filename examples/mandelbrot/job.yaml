# submit run examples/mandelbrot/job.yaml
name: mandelbrot
source: mandelbrot.cl
params: {x: -0.7, y: 0.0, span: 3.2, limit: 256, w: 1200, h: 900}
buffers:
  picture: uchar[h, w, 4]
steps:
  - kernel: mandelbrot(picture, x, y, span / w, limit)
    global: w, h
outputs: [picture.png]
