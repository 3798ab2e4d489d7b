// What every module starts with. A kernel takes one struct whose fields are all 8 bytes wide, and runs
// in blocks along one axis. The tests compile the same source for the host, with macros of their own.

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;
typedef unsigned short u16;
typedef unsigned char u8;

#ifndef DEFINE_KERNEL
#define DEFINE_KERNEL(name, Params) \
    extern "C" __global__ void __launch_bounds__(THREADS) name(const __grid_constant__ Params p)
#define DEVICE static __device__ __forceinline__
// Names the shared memory whose size the launch gives.
#define SHARED_ARRAY(Type, name)                          \
    extern __shared__ __align__(16) u8 shared_of_launch[]; \
    Type* const name = (Type*)shared_of_launch
#endif

#define KERNEL(name, Params)                                                                      \
    static_assert(FITS_LAUNCH(sizeof(Params)), "the struct does not have the size of the parameters"); \
    DEFINE_KERNEL(name, Params)

// For blocks of exactly THREADS.
#define FOR_EACH(index, count) \
    for (i64 index = (i64)blockIdx.x * THREADS + threadIdx.x; index < (count); index += (i64)gridDim.x * THREADS)

#define INFINITY_BITS 0x7f800000u
