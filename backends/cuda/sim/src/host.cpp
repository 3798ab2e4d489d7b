// Runs CUDA kernels on one host thread. Blocks run one after another, and so do a block's warps between
// two barriers. A thread that has to wait, at a barrier or a shuffle, keeps its stack in a fiber.

#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <memory>

namespace {

constexpr unsigned WARP = 32, MOST_THREADS = 1024, SHARED_BYTES = 48 << 10, GUARD_BYTES = 1024;
// Fills shared memory: NaN as a float, and -1 as an id.
constexpr unsigned char POISON = 0xff;

enum State { NEW, READY, AT_BARRIER, AT_SHUFFLE, DONE };

// The odd size keeps the stacks' tops in different lines of the cache.
struct Fiber { jmp_buf state; char stack[(32 << 10) + 64]; };

struct Thread {
    State state;
    unsigned fiber, mask, from_lane;
    int line;
    unsigned long long sent, received;
};

struct Machine {
    SimulatedBlock block;
    const SimulatedKernel* kernel;
    bool backwards;
    jmp_buf scheduler;
    Thread threads[MOST_THREADS];
    bool is_started[MOST_THREADS];
    Fiber fibers[MOST_THREADS];
    alignas(16) unsigned char shared[SHARED_BYTES + GUARD_BYTES];
};

thread_local std::unique_ptr<Machine> machine;

__attribute__((noinline)) void yield(Machine& m, unsigned fiber) {
    if (!_setjmp(m.fibers[fiber].state)) _longjmp(m.scheduler, 1);
}

void barrier(int line) {
    Machine& m = *machine;
    Thread& thread = m.threads[m.block.thread.x];
    thread.state = AT_BARRIER;
    thread.line = line;
    yield(m, thread.fiber);
}

unsigned long long shuffle(int line, unsigned mask, unsigned long long value, unsigned from_lane) {
    Machine& m = *machine;
    Thread& thread = m.threads[m.block.thread.x];
    thread = {AT_SHUFFLE, thread.fiber, mask, from_lane, line, value, 0};
    yield(m, thread.fiber);
    return thread.received;
}

// A fiber whose thread has ended goes on with the next new one, so a kernel that never waits needs only one.
void serve() {
    Machine& m = *machine;
    for (const unsigned fiber = m.block.thread.x;;) {
        m.threads[m.block.thread.x].fiber = fiber;
        m.kernel->run(&m.block);
        m.threads[m.block.thread.x].state = DONE;
        const unsigned next = m.block.thread.x + (m.backwards ? -1 : 1);
        if (next < m.block.threads.x && m.threads[next].state == NEW) m.block.thread.x = next; else yield(m, fiber);
    }
}

// Runs a thread until it waits or ends.
__attribute__((noinline)) void resume(Machine& m, unsigned index) {
    m.block.thread.x = index;
    if (_setjmp(m.scheduler)) return;
    const unsigned fiber = m.threads[index].state == NEW ? index : m.threads[index].fiber;
    if (m.is_started[fiber]) _longjmp(m.fibers[fiber].state, 1);
    m.is_started[fiber] = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {m.fibers[fiber].stack, 0, sizeof m.fibers[fiber].stack};
    makecontext(&context, serve, 0);
    setcontext(&context);
}

// Completes each shuffle that all lanes of its mask have reached, and says whether there was one.
bool exchange(Thread* lanes, unsigned count) {
    bool has_exchanged = false;
    for (unsigned first = 0; first < count; ++first) {
        if (lanes[first].state != AT_SHUFFLE) continue;
        const unsigned mask = lanes[first].mask;
        unsigned arrived = 0;
        for (unsigned lane = 0; lane < count; ++lane) {
            const Thread& other = lanes[lane];
            arrived |= unsigned(other.state == AT_SHUFFLE && other.mask == mask && other.line == lanes[first].line) << lane;
        }
        if (arrived != mask) continue;
        for (unsigned lane = 0; lane < count; ++lane) {
            if (!(mask >> lane & 1)) continue;
            // CUDA leaves undefined what is read from a lane outside the mask.
            lanes[lane].received = mask >> lanes[lane].from_lane & 1 ? lanes[lanes[lane].from_lane].sent : ~0ull;
            lanes[lane].state = READY;
        }
        has_exchanged = true;
    }
    return has_exchanged;
}

// Taking the threads in both orders shows a missing barrier.
const char* run_block(Machine& m) {
    const unsigned threads = m.block.threads.x, warps = (threads + WARP - 1) / WARP;
    const auto nth = [&](unsigned turn, unsigned count) { return m.backwards ? count - 1 - turn : turn; };
    for (unsigned index = 0; index < threads; ++index) m.threads[index].state = NEW;
    for (;;) {
        for (unsigned warp = 0; warp < warps; ++warp) {
            const unsigned first = nth(warp, warps) * WARP, count = threads - first < WARP ? threads - first : WARP;
            do {
                for (unsigned lane = 0; lane < count; ++lane) {
                    if (m.threads[first + nth(lane, count)].state <= READY) resume(m, first + nth(lane, count));
                }
            } while (exchange(m.threads + first, count));
        }
        const Thread leader = m.threads[0];
        for (unsigned index = 0; index < threads; ++index) {
            if (m.threads[index].state == AT_SHUFFLE) return "the lanes of a shuffle's mask do not all reach it";
        }
        for (unsigned index = 0; index < threads; ++index) {
            Thread& thread = m.threads[index];
            if (thread.state != leader.state || (thread.state == AT_BARRIER && thread.line != leader.line)) {
                return "the threads do not all reach the same barriers";
            }
            thread.state = READY;
        }
        if (leader.state == DONE) return nullptr;
    }
}

}  // namespace

// Null, or what the kernel did wrong.
extern "C" const char* oarlock_launch(const SimulatedKernel* kernel, unsigned blocks, unsigned threads,
                                      unsigned shared_bytes, const void* words, bool backwards) {
    if (!machine) {
        // Left as they are, the stacks take memory only once they are used.
        machine.reset(new Machine);
        memset(machine->is_started, 0, sizeof machine->is_started);
    }
    Machine& m = *machine;
    m.kernel = kernel;
    m.backwards = backwards;
    for (unsigned turn = 0; turn < blocks; ++turn) {
        m.block = {{0}, {backwards ? blocks - 1 - turn : turn}, {threads}, {blocks}, words, m.shared, barrier, shuffle};
        memset(m.shared, POISON, shared_bytes + GUARD_BYTES);
        const char* complaint = run_block(m);
        const unsigned char* guard = m.shared + shared_bytes;
        if (guard[0] != POISON || memcmp(guard, guard + 1, GUARD_BYTES - 1)) complaint = "a block wrote past its shared memory";
        if (!complaint) continue;
        machine.reset();
        return complaint;
    }
    return nullptr;
}
