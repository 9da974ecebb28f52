# The mean of frames that were taken with the shutter closed.
inputs:
  frame: ushort[h, w]
outputs:
  - dark.tif = mean(frame)
