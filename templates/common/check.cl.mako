<% real = f"float{p.width}" if p.width > 1 else "float" %>\
// Shows that a device can build and run a kernel: each number x becomes x * x + 1.
// It uses the device's widest vectors, on which a compiler that mistakes the processor fails.
__kernel void check(__global const ${real} *numbers, __global ${real} *results)
{
    const ${real} x = numbers[get_global_id(0)];
    results[get_global_id(0)] = fma(x, x, (${real})(1.0f));
}
