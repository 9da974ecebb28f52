// The SplitMix64 generator. Its n-th number needs none of those before it, so each
// work-item can start at a place of its own.
ulong random_at(ulong seed, ulong n) {
  ulong z = seed + (n + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}
