# The mean of the dark frames, or of the flat ones. README.md has the commands.
inputs:
  frame: ushort[rows, n]
outputs:
  - level = mean(frame)
