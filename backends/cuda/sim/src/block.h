// What host.cpp and the modules that it runs agree on. It comes before each of them.

struct SimulatedIndex { unsigned x; };

// The block that is running, as the thread whose turn it is sees it.
struct SimulatedBlock {
    SimulatedIndex thread, block, threads, blocks;
    const void* parameters;
    void* shared;
    // `line` tells one barrier or shuffle from another.
    void (*barrier)(int line);
    unsigned long long (*shuffle)(int line, unsigned mask, unsigned long long value, unsigned from_lane);
};

struct SimulatedKernel { void (*run)(const SimulatedBlock*); unsigned long parameter_bytes, most_threads; };
