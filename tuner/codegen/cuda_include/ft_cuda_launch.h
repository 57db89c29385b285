/* What the host's launches need. NVRTC never sees it. */
#ifndef FT_CUDA_LAUNCH_H
#define FT_CUDA_LAUNCH_H

#define FT_PASTE(prefix, name) prefix##_##name
#define FT_PASTE_VALUE(prefix, name) FT_PASTE(prefix, name)
/* A name that no other bundle has. It builds on one that model.h has given the prefix. */
#define FT_OWN(name) FT_PASTE_VALUE(model_run, name)

namespace {

/* Becomes whichever pointer a kernel takes. */
struct array {
    const void *pointer;
    template <class T> operator T *() const { return static_cast<T *>(const_cast<void *>(pointer)); }
};

}  // namespace

#endif
