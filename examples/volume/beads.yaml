# submit run examples/volume/beads.yaml --out out/beads
# Makes a noisy volume of beads.
name: beads
code: |
  kernel void beads(global float *vol, int h, int w) {
    int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    size_t voxel = ((size_t)z * h + y) * w + x;
    uint noise = (uint)voxel * 2654435761u;
    noise = (noise ^ noise >> 15) * 2246822519u;
    bool inside = length((float3)(x % 30, y % 30, z % 30) - 15) < 7;
    vol[voxel] = inside + (noise >> 24) / 256.0f - 0.5f;
  }
params: {d: 100, h: 180, w: 200}
buffers:
  vol: float[d, h, w]
steps:
  - kernel: beads(vol, h, w)
    global: w, h, d
outputs: [vol.zarr]
