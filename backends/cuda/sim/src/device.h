// The parts of CUDA C that the simulator has. They come before a module's source.

#include <math.h>
#include <string.h>

static thread_local const SimulatedBlock* running;

#define threadIdx (running->thread)
#define blockIdx (running->block)
#define blockDim (running->threads)
#define gridDim (running->blocks)
#define warpSize 32

#define __shared__ static thread_local
#define SHARED_ARRAY(Type, name) Type* const name = (Type*)running->shared
#define DEVICE static inline
#define DEFINE_KERNEL(name, Params)                                                        \
    static void name##_body(const Params& p);                                              \
    static void name##_run(const SimulatedBlock* block) {                                  \
        running = block;                                                                   \
        name##_body(*(const Params*)block->parameters);                                    \
    }                                                                                      \
    extern "C" const SimulatedKernel name##_entry = {name##_run, sizeof(Params), THREADS}; \
    static void name##_body(const Params& p)

#define __syncthreads() running->barrier(__LINE__)
static inline void __threadfence() {}
static inline void __threadfence_system() {}

// A lane is in a segment of `width` lanes. One that would read beyond what it may keeps its own value.
enum class Shuffle { INDEX, UP, DOWN, XOR };

template <class T> static T shuffle_at(int line, Shuffle kind, unsigned mask, T value, unsigned by, unsigned width = 32) {
    const unsigned lane = threadIdx.x % 32, first = lane & ~(width - 1), end = first + width;
    const unsigned from = kind == Shuffle::INDEX  ? first + by % width
                          : kind == Shuffle::UP   ? (lane >= first + by ? lane - by : lane)
                          : kind == Shuffle::DOWN ? (lane + by < end ? lane + by : lane)
                                                  : ((lane ^ by) < end ? lane ^ by : lane);
    unsigned long long bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = running->shuffle(line, mask, bits, from);
    memcpy(&value, &bits, sizeof value);
    return value;
}

#define __shfl_sync(...) shuffle_at(__LINE__, Shuffle::INDEX, __VA_ARGS__)
#define __shfl_up_sync(...) shuffle_at(__LINE__, Shuffle::UP, __VA_ARGS__)
#define __shfl_down_sync(...) shuffle_at(__LINE__, Shuffle::DOWN, __VA_ARGS__)
#define __shfl_xor_sync(...) shuffle_at(__LINE__, Shuffle::XOR, __VA_ARGS__)
static inline void __syncwarp(unsigned mask = ~0u) { shuffle_at(0, Shuffle::XOR, mask, 0, 0); }

template <class T> static T atomicExch(T* at, T value) { const T old = *at; *at = value; return old; }
template <class T> static T atomicAdd(T* at, T value) { return atomicExch(at, *at + value); }
template <class T> static T atomicOr(T* at, T value) { return atomicExch(at, *at | value); }
template <class T> static T atomicMin(T* at, T value) { return atomicExch(at, *at < value ? *at : value); }
template <class T> static T atomicMax(T* at, T value) { return atomicExch(at, *at > value ? *at : value); }
template <class T> static T atomicCAS(T* at, T expected, T value) { return atomicExch(at, *at == expected ? value : *at); }

static inline float __uint_as_float(unsigned bits) { float value; memcpy(&value, &bits, 4); return value; }
static inline unsigned __float_as_uint(float value) { unsigned bits; memcpy(&bits, &value, 4); return bits; }
