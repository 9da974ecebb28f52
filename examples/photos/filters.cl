// The filters work on linear light, between decode and encode. All keep the alpha.
#define GAMMA 2.2f

kernel void decode(global const uchar4 *photo, global float4 *light) {
  float4 pixel = convert_float4(photo[get_global_id(0)]) / 255;
  light[get_global_id(0)] = (float4)(pow(pixel.xyz, GAMMA), pixel.w);
}

kernel void encode(global const float4 *light, global uchar4 *photo) {
  float4 pixel = clamp(light[get_global_id(0)], 0.0f, 1.0f);
  photo[get_global_id(0)] = convert_uchar4_sat_rte(255 * (float4)(pow(pixel.xyz, 1 / GAMMA), pixel.w));
}

// A Gaussian blur along one axis, which repeats the pixels at the edge.
kernel void blur(global const float4 *from, global float4 *to, int2 axis, float sigma) {
  int2 here = (int2)(get_global_id(0), get_global_id(1));
  int2 size = (int2)(get_global_size(0), get_global_size(1));
  int reach = ceil(3 * sigma);
  float4 sum = 0;
  float total = 0;
  for (int k = -reach; k <= reach; k++) {
    int2 there = clamp(here + k * axis, (int2)(0), size - 1);
    float weight = exp(-0.5f * k * k / (sigma * sigma));
    sum += weight * from[there.y * size.x + there.x];
    total += weight;
  }
  to[here.y * size.x + here.x] = sum / total;
}

kernel void sharpen(global float4 *light, global const float4 *soft, float amount) {
  size_t i = get_global_id(0);
  light[i].xyz += amount * (light[i].xyz - soft[i].xyz);
}

kernel void vignette(global float4 *light, float shade) {
  int x = get_global_id(0), y = get_global_id(1), w = get_global_size(0), h = get_global_size(1);
  float2 offset = (float2)((x + 0.5f) / w, (y + 0.5f) / h) - 0.5f;
  light[y * w + x].xyz *= 1 - 2 * shade * dot(offset, offset);
}
