// Shows that a device can build and run a kernel: work-item i writes i * i + 1.
__kernel void check(__global float *results)
{
    const float i = get_global_id(0);
    results[get_global_id(0)] = fma(i, i, 1.0f);
}
