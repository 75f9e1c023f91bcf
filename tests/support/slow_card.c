// A driver that is slow on purpose: Oclgrind's simulated GPU, behind a gate.
// Asked for its platforms, it creates the file CARD_TOUCHED, and waits until CARD_READY exists.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *real(const char *name)
{
    return dlsym(dlopen(REAL_DRIVER, RTLD_NOW), name);
}

static void *real_extension(const char *name)
{
    return ((void *(*)(const char *))real("clGetExtensionFunctionAddress"))(name);
}

static int platforms(unsigned room, void *handles, unsigned *count)
{
    close(creat(getenv("CARD_TOUCHED"), 0600));
    for (int waited = 0; access(getenv("CARD_READY"), F_OK); waited++) {
        if (waited == 10000)
            abort();
        usleep(10000);
    }
    return ((int (*)(unsigned, void *, unsigned *))real_extension("clIcdGetPlatformIDsKHR"))(
        room, handles, count);
}

void *clGetExtensionFunctionAddress(const char *name)
{
    if (!strcmp(name, "clIcdGetPlatformIDsKHR"))
        return platforms;
    return real_extension(name) ?: real(name);
}
