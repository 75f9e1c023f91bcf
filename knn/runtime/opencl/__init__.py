"""The devices that an OpenCL driver serves. Nothing else imports pyopencl."""
