# submit run examples/photos/job.yaml --each 'photo=examples/photos/pictures/*.png'
#
# Blurs each photo, sharpens it against that blur and darkens its corners.
# The photos may differ in size, and each result is named after its photo.
name: photos
source: filters.cl
params:
  sigma: 2.0    # of the blur, in pixels
  amount: 1.2   # of sharpening
  shade: 0.6    # the share of light that the corners lose
require: [sigma > 0]
inputs:
  photo: uchar[h, w, 4]
buffers:
  light: float[h, w, 4]
  spare: float[h, w, 4]
  soft: float[h, w, 4]
  result: uchar[h, w, 4]
steps:
  - kernel: decode(photo, light)
    global: w * h
  - kernel: blur(light, spare, int2(1, 0), sigma)
    global: w, h
  - kernel: blur(spare, soft, int2(0, 1), sigma)
    global: w, h
  - kernel: sharpen(light, soft, amount)
    global: w * h
  - kernel: vignette(light, shade)
    global: w, h
  - kernel: encode(light, result)
    global: w * h
outputs: [result.png]
