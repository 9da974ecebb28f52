// How far a ball flies, in metres, when the air slows it by drag times its speed squared.
kernel void fly(float degrees, float speed, float drag, global float *distance) {
  const float dt = 0.01f;
  float2 place = 0, velocity = speed * (float2)(cos(radians(degrees)), sin(radians(degrees)));
  do {
    velocity -= dt * (drag * length(velocity) * velocity + (float2)(0, 9.81f));
    place += dt * velocity;
  } while (place.y > 0);
  *distance = place.x - place.y * velocity.x / velocity.y; // back along the last step to the ground
}
