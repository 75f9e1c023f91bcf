// Classifies a job with the emitted kernel `matrix`, and no Python. It follows the steps in the
// program's opening comment, and reads the sizes from there.
//
//     knn-gen --d 2 --k 3 --kernel matrix --target gpu --emit > matrix.cl
//     cc examples/host.c -o host -lOpenCL
//     ./host matrix.cl < examples/example.in

#define CL_TARGET_OPENCL_VERSION 120
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PITCH = 8192 };  // the most points in a stage

typedef struct { size_t size; const void *value; } Argument;
#define ARG(x) {sizeof(x), &(x)}
#define ARGS(...) (Argument[]){__VA_ARGS__, {0, NULL}}

static cl_context context;
static cl_command_queue queue;
static cl_program program;
static cl_int status;
static char source[1 << 20];

static void require(int holds, const char *failure)
{
    if (!holds) {
        fprintf(stderr, status ? "host: %s (status %d)\n" : "host: %s\n", failure, status);
        exit(1);
    }
}

static size_t ceil_div(size_t count, size_t size) { return (count + size - 1) / size; }
static int min(int a, int b) { return a < b ? a : b; }
static int gcd(int a, int b) { return b ? gcd(b, a % b) : a; }

// The number that follows some text of the opening comment.
static int number_after(const char *text)
{
    const char *found = strstr(source, text);
    require(found != NULL, "the source is not an emitted `matrix`");
    return atoi(found + strlen(text));
}

// Builds for the first GPU, or else for any device.
static void build(void)
{
    cl_platform_id platforms[16];
    cl_uint count = 0;
    cl_device_id device = NULL;
    clGetPlatformIDs(16, platforms, &count);
    const cl_device_type types[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ALL};
    for (int type = 0; type < 2; type++)
        for (int i = 0; i < min(count, 16) && !device; i++)
            clGetDeviceIDs(platforms[i], types[type], 1, &device, NULL);
    require(device != NULL, "there is no OpenCL device");
    context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    require(!status, "cannot open the device");
    queue = clCreateCommandQueue(context, device, 0, NULL);
    program = clCreateProgramWithSource(context, 1, &(const char *){source}, NULL, NULL);
    if ((status = clBuildProgram(program, 1, &device, "-w", NULL, NULL))) {
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof source, source, NULL);
        require(0, source);
    }
}

// A buffer with a copy of `content`, or of zeros.
static cl_mem buffer(size_t size, void *content)
{
    void *zeros = content ? NULL : (content = calloc(size, 1));
    cl_mem made = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, size, content, &status);
    require(!status, "cannot make a buffer");
    free(zeros);
    return made;
}

// Queues x by y work-groups of `group` by 1.
static void launch(const char *name, size_t x, size_t y, size_t group, const Argument *arguments)
{
    cl_kernel kernel = clCreateKernel(program, name, &status);
    for (int i = 0; !status && arguments[i].size; i++)
        status = clSetKernelArg(kernel, i, arguments[i].size, arguments[i].value);
    const size_t global[] = {x * group, y}, local[] = {group, 1};
    if (!status)
        status = clEnqueueNDRangeKernel(queue, kernel, 2, NULL, global, local, 0, NULL, NULL);
    require(!status, "a launch failed");
    clReleaseKernel(kernel);
}

// Fills found[q][k] with keys. The first point serves as the centre.
static void search(float *point_rows, int n, float *query_rows, int q, int d, int k, cl_long *found)
{
    char text[64];
    const int panel = number_after("point_panels = buffer(ceil(n / ");
    sprintf(text, "point_panels = buffer(ceil(n / %d) * ", panel);
    const size_t panel_bytes = number_after(text), group = number_after("(places / ");
    const size_t merge_group = number_after("  q work-groups of ");
    const size_t across = ceil_div(n, panel), down = ceil_div(q, panel), key_bytes = 8ul * q * k;
    for (int i = 0; i < q; i++)
        found[i] = CL_LONG_MAX;

    cl_mem points = buffer(4ul * n * d, point_rows), queries = buffer(4ul * q * d, query_rows);
    cl_mem point_panels = buffer(across * panel_bytes, NULL), centre = buffer(4ul * d, point_rows);
    cl_mem query_panels = buffer(down * panel_bytes, NULL), fillers = buffer(8ul * q, found);
    cl_mem marks = buffer(down * panel * PITCH / 8, NULL), spent = buffer(4ul * q, NULL);
    cl_mem keys = buffer(key_bytes, NULL), admitted = NULL;

    int stride = 0.618 * n + 0.5, one = 1, pitch = PITCH, unit = number_after("any multiple of ");
    while (gcd(stride, n) > 1)
        stride++;
    launch("arrange", ceil_div(across * panel, group), 1, group,
           ARGS(ARG(points), ARG(n), ARG(stride), ARG(centre), ARG(point_panels)));
    launch("arrange", ceil_div(down * panel, group), 1, group,
           ARGS(ARG(queries), ARG(q), ARG(one), ARG(centre), ARG(query_panels)));
    for (int begin = 0, end; begin < n; begin = end) {
        end = begin + min(min(begin ? begin : unit, pitch), n - begin);
        if (begin >= k)
            launch("mark", ceil_div(end - begin, panel), down, group,
                   ARGS(ARG(point_panels), ARG(query_panels), ARG(begin), ARG(q), ARG(keys),
                        ARG(marks), ARG(pitch)));
        launch("merge", q, 1, merge_group,
               ARGS(ARG(points), ARG(n), ARG(stride), ARG(begin), ARG(end), ARG(queries),
                    ARG(marks), ARG(pitch), ARG(admitted), ARG(fillers), ARG(n), ARG(spent),
                    ARG(keys)));
    }
    status = clEnqueueReadBuffer(queue, keys, CL_TRUE, 0, key_bytes, found, 0, NULL, NULL);
    require(!status, "the search failed");
}

int main(int count, char **words)
{
    FILE *file = count == 2 ? fopen(words[1], "r") : NULL;
    require(file && fread(source, 1, sizeof source - 1, file), "usage: host MATRIX.cl < IN > OUT");
    int n, d, kinds, q, k;
    require(scanf("%d %d %d %d %d", &n, &d, &kinds, &q, &k) == 5 && q > 0 && n >= k, "bad header");
    require(d == number_after("// matrix, for d = ") && k == number_after(" and k = "),
            "the kernel was emitted for another d or k");

    float *rows = calloc((size_t)n + q, 4ul * d);
    int *labels = calloc(n, sizeof(int)), *votes = calloc(kinds, sizeof(int));
    cl_long *keys = calloc(q, 8ul * k);
    require(rows && labels && votes && keys, "the job does not fit in memory");
    for (long i = 0; i < (long)n + q; i++) {
        int *label = &labels[min(i, n)];
        require(i >= n || (scanf("%d", label) == 1 && *label >= 0 && *label < kinds), "bad label");
        for (int j = 0; j < d; j++)
            require(scanf("%f", &rows[i * d + j]) == 1, "bad coordinate");
    }

    build();
    search(rows, n, rows + (long)n * d, q, d, k, keys);
    for (const cl_long *own = keys; own < keys + (long)q * k; own += k) {
        int best = labels[(int)own[0]];  // the low half of a key is a row
        for (int i = 0; i < k; i++) {
            const int label = labels[(int)own[i]];
            votes[label]++;
            if (votes[label] > votes[best] || (votes[label] == votes[best] && label < best))
                best = label;
        }
        printf("%d\n", best);
        for (int i = 0; i < k; i++)
            votes[labels[(int)own[i]]] = 0;
    }
}
