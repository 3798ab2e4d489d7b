// Runs CUDA kernels on one host thread. Blocks run one after another, and a block's threads are
// fibers that take turns at each barrier.

#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <map>
#include <memory>
#include <string>

namespace {

struct Index { unsigned x; };
thread_local Index threadIdx, blockIdx, gridDim;

struct Kernel { void (*run)(const void*); size_t parameter_bytes; };
std::map<std::string, Kernel> kernels;

void __syncthreads();
void __threadfence() {}
void __threadfence_system() {}

template <class T> T atomicExch(T* at, T value) { const T old = *at; *at = value; return old; }
template <class T> T atomicAdd(T* at, T value) { return atomicExch(at, *at + value); }
template <class T> T atomicMax(T* at, T value) { return atomicExch(at, *at > value ? *at : value); }
template <class T> T atomicCAS(T* at, T expected, T value) { return atomicExch(at, *at == expected ? value : *at); }

float __uint_as_float(unsigned bits) { float value; memcpy(&value, &bits, 4); return value; }
unsigned __float_as_uint(float value) { unsigned bits; memcpy(&bits, &value, 4); return bits; }

#define __shared__ static thread_local
#define DEVICE inline
#define KERNEL(name, Params)                                                                    \
    void name##_body(const Params& p);                                                          \
    const auto name##_entry = kernels[#name] =                                                  \
        Kernel{[](const void* words) { name##_body(*(const Params*)words); }, sizeof(Params)}; \
    void name##_body(const Params& p)

// `compiled.rs` puts the source of all kernels in place of this line.
#include "kernels.cu"

struct Fiber { jmp_buf state; bool is_started = false, is_waiting = false; char stack[32 << 10]; };

thread_local std::unique_ptr<Fiber[]> fibers;
thread_local jmp_buf scheduler;
thread_local const Kernel* kernel;
thread_local const void* parameters;
thread_local bool is_on_fiber, has_diverged;

__attribute__((noinline)) void yield(bool is_waiting) {
    fibers[threadIdx.x].is_waiting = is_waiting;
    if (!_setjmp(fibers[threadIdx.x].state)) _longjmp(scheduler, 1);
}

void __syncthreads() {
    if (is_on_fiber) yield(true); else has_diverged = true;
}

void serve() {
    for (;;) {
        kernel->run(parameters);
        yield(false);
    }
}

// Runs a thread to its next barrier or its end, and says whether it was a barrier.
__attribute__((noinline)) bool resume(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) {
        Fiber& fiber = fibers[threadIdx.x];
        if (fiber.is_started) _longjmp(fiber.state, 1);
        fiber.is_started = true;
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
        makecontext(&context, serve, 0);
        setcontext(&context);
    }
    return fibers[threadIdx.x].is_waiting;
}

// `flip` is 0, or THREADS - 1 to take the threads backwards, which shows a missing barrier.
void run_block(unsigned flip) {
    is_on_fiber = true;
    bool waits = resume(flip);
    // If one thread met no barrier, none may, and the others need no stack of their own.
    is_on_fiber = waits;
    for (unsigned thread = 1; !is_on_fiber && thread < THREADS; ++thread) {
        threadIdx.x = thread ^ flip;
        kernel->run(parameters);
    }
    while (is_on_fiber) {
        for (unsigned thread = 1; thread < THREADS; ++thread) has_diverged |= resume(thread ^ flip) != waits;
        if (!waits || has_diverged) return;
        waits = resume(flip);
    }
}

}  // namespace

// 0 if there is no such kernel.
extern "C" size_t oarlock_parameter_bytes(const char* name, size_t length) {
    const auto found = kernels.find(std::string(name, length));
    return found == kernels.end() ? 0 : found->second.parameter_bytes;
}

// False if the threads of a block did not all reach the same barriers.
extern "C" bool oarlock_run_kernel(const char* name, size_t length, unsigned blocks, const void* words, bool backwards) {
    if (!fibers) fibers.reset(new Fiber[THREADS]);
    kernel = &kernels.at(std::string(name, length));
    parameters = words;
    gridDim.x = blocks;
    has_diverged = false;
    for (unsigned block = 0; block < blocks && !has_diverged; ++block) {
        blockIdx.x = backwards ? blocks - 1 - block : block;
        run_block(backwards ? THREADS - 1 : 0);
    }
    if (has_diverged) fibers.reset();
    return !has_diverged;
}
