// A C interface to the parts of Gloo that mesh.rs uses. No exception crosses it.

#include <pthread.h>
#include <sched.h>

#include <cstdio>
#include <cstring>
#include <future>
#include <sstream>
#include <stdexcept>

#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>

namespace {

using Bytes = std::vector<char>;
using Milliseconds = std::chrono::milliseconds;

// The structs that mesh.rs mirrors.

struct Failure {
  int peer;  // Negative if unknown.
  char message[256];
};

struct StoreCalls {
  void* state;
  bool (*set)(void* state, const char* key, const char* value, size_t bytes);
  // Waits for the key. The value stays valid until the next call; null is a failure.
  const char* (*get)(void* state, const char* key, size_t* bytes);
};

struct Transfer {
  void* address;
  size_t bytes;
  uint64_t slot;
  int peer;
  bool is_send;
};

struct Fold {
  const void* state;
  void (*apply)(const void* state, void* into, const void* other, size_t bytes);
};

class Store : public gloo::rendezvous::Store {
 public:
  explicit Store(StoreCalls calls) : calls_(calls) {}

  void set(const std::string& key, const Bytes& value) override {
    if (!calls_.set(calls_.state, key.c_str(), value.data(), value.size())) {
      throw std::runtime_error("the store failed");
    }
  }

  Bytes get(const std::string& key) override {
    size_t bytes = 0;
    const char* value = calls_.get(calls_.state, key.c_str(), &bytes);
    if (value == nullptr) {
      throw std::runtime_error("the store failed");
    }
    return Bytes(value, value + bytes);
  }

  void wait(const std::vector<std::string>& keys) override {
    for (const auto& key : keys) {
      get(key);
    }
  }

 private:
  StoreCalls calls_;
};

struct Mesh {
  std::shared_ptr<gloo::rendezvous::Context> context;
  Milliseconds timeout;
  std::vector<std::pair<Transfer, std::unique_ptr<gloo::transport::UnboundBuffer>>> started;
};

template <size_t Size>
struct Element {
  char bytes[Size];
};

template <typename Work>
bool attempt(Failure* failure, Work work) noexcept {
  failure->peer = -1;
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    std::snprintf(failure->message, sizeof failure->message, "%s", error.what());
  } catch (...) {
    std::snprintf(failure->message, sizeof failure->message, "an unknown exception");
  }
  return false;
}

// The device's thread inherits its creator's policy. As a batch thread it does not preempt a sender
// on the same core, which would make small calls several times slower.
std::shared_ptr<gloo::transport::Device> create_device(const gloo::transport::tcp::attr& attr) {
  auto create = [&] {
    const sched_param priority{};
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);
    return gloo::transport::tcp::CreateDevice(attr);
  };
  return std::async(std::launch::async, create).get();
}

// Takes the first of the interfaces, which commas part, that has an address on this host. With no
// interface, it takes the host's address.
std::shared_ptr<gloo::transport::Device> first_device(const char* host, const char* interfaces) {
  gloo::transport::tcp::attr attr(host);
  std::istringstream names(interfaces);
  while (std::getline(names, attr.iface, ',') && !names.eof()) {
    try {
      return create_device(attr);
    } catch (const std::exception&) {
      // The next name may do. If none does, the last one's failure is reported.
    }
  }
  return create_device(attr);
}

template <size_t Size>
void set_output(gloo::AllreduceOptions& options, void* address, size_t bytes) {
  options.setOutput(static_cast<Element<Size>*>(address), bytes / Size);
}

}  // namespace

extern "C" {

void* oarlock_gloo_connect(int rank, int size, const char* host, const char* interface,
                           uint64_t timeout_ms, StoreCalls calls, Failure* failure) {
  std::unique_ptr<Mesh> mesh;
  const bool connected = attempt(failure, [&] {
    auto device = first_device(host, interface);
    mesh.reset(new Mesh{std::make_shared<gloo::rendezvous::Context>(rank, size),
                        Milliseconds(timeout_ms), {}});
    // Gloo allows a connection five times this. Every later wait names its own limit.
    mesh->context->setTimeout(mesh->timeout / 5);
#ifdef GLOO_SHARED_STORE
    mesh->context->connectFullMesh(std::make_shared<Store>(calls), device);
#else
    Store store(calls);
    mesh->context->connectFullMesh(store, device);
#endif
  });
  return connected ? mesh.release() : nullptr;
}

void oarlock_gloo_close(void* mesh) { delete static_cast<Mesh*>(mesh); }

bool oarlock_gloo_start(void* opaque, Transfer transfer, Failure* failure) {
  auto* mesh = static_cast<Mesh*>(opaque);
  return attempt(failure, [&] {
    failure->peer = transfer.peer;
    mesh->started.emplace_back(transfer,
                               mesh->context->createUnboundBuffer(transfer.address, transfer.bytes));
    auto& buffer = *mesh->started.back().second;
    transfer.is_send ? buffer.send(transfer.peer, transfer.slot)
                     : buffer.recv(transfer.peer, transfer.slot);
  });
}

// Waits for the transfers that were started on a slot, and lets go of their memory.
bool oarlock_gloo_finish(void* opaque, uint64_t slot, Failure* failure) {
  auto* mesh = static_cast<Mesh*>(opaque);
  auto& started = mesh->started;
  return attempt(failure, [&] {
    const auto deadline = std::chrono::steady_clock::now() + mesh->timeout;
    for (auto& [transfer, buffer] : started) {
      if (transfer.slot == slot) {
        failure->peer = transfer.peer;
        const auto left = std::chrono::ceil<Milliseconds>(deadline - std::chrono::steady_clock::now());
        const auto limit = std::max(left, Milliseconds(1));
        transfer.is_send ? buffer->waitSend(limit) : buffer->waitRecv(limit);
      }
    }
    auto is_done = [&](const auto& entry) { return entry.first.slot == slot; };
    started.erase(std::remove_if(started.begin(), started.end(), is_done), started.end());
  });
}

// Lets go of the memory of unfinished transfers, whose connections are then useless.
void oarlock_gloo_cancel(void* mesh) { static_cast<Mesh*>(mesh)->started.clear(); }

bool oarlock_gloo_all_reduce(void* opaque, void* address, size_t bytes, size_t element_bytes,
                             Fold fold, Failure* failure) {
  auto* mesh = static_cast<Mesh*>(opaque);
  return attempt(failure, [&] {
    gloo::AllreduceOptions options(mesh->context);
    switch (element_bytes) {
      case 2: set_output<2>(options, address, bytes); break;
      case 4: set_output<4>(options, address, bytes); break;
      case 8: set_output<8>(options, address, bytes); break;
      case 16: set_output<16>(options, address, bytes); break;
      default: throw std::invalid_argument("no element has this size");
    }
    options.setReduceFunction([&](void* into, const void* first, const void* second, size_t count) {
      if (into != first && into != second) {
        std::memcpy(into, first, count * element_bytes);
      }
      fold.apply(fold.state, into, into == second ? first : second, count * element_bytes);
    });
    options.setTimeout(mesh->timeout);
    gloo::allreduce(options);
  });
}

bool oarlock_gloo_broadcast(void* opaque, char* address, size_t bytes, int root, Failure* failure) {
  auto* mesh = static_cast<Mesh*>(opaque);
  return attempt(failure, [&] {
    gloo::BroadcastOptions options(mesh->context);
    options.setOutput(address, bytes);
    options.setRoot(root);
    options.setTimeout(mesh->timeout);
    gloo::broadcast(options);
  });
}

}  // extern "C"
