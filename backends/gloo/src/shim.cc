// A C interface to the parts of Gloo that mesh.rs uses. No exception crosses it.

#include <pthread.h>
#include <sched.h>

#include <cstdio>
#include <cstring>
#include <future>
#include <sstream>
#include <stdexcept>

#include <gloo/allgatherv.h>
#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/transport/tcp/device.h>

#include "network.h"

namespace {

using Milliseconds = std::chrono::milliseconds;

// The structs that shim.rs mirrors.

struct Failure {
  int peer;  // Negative if unknown. Only then is there a message.
  bool is_silent;
  char message[256];
};

struct Address {
  size_t length;
  char bytes[512];
};

struct Fold {
  const void* state;
  void (*apply)(const void* state, void* into, const void* other, size_t bytes);
};

struct Mesh {
  std::shared_ptr<oarlock::Network> network;
  std::shared_ptr<oarlock::Group> group;
};

template <size_t Size>
struct Element {
  char bytes[Size];
};

template <typename Work>
bool attempt(Failure* failure, Work work) noexcept {
  try {
    work();
    return true;
  } catch (const oarlock::Lost& lost) {
    failure->peer = lost.peer;
    failure->is_silent = lost.is_silent;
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

bool oarlock_gloo_open(int rank, int size, const char* host, const char* interface, uint64_t patience_ms,
                       const std::atomic<bool>* stop, Mesh** mesh, Failure* failure) {
  return attempt(failure, [&] {
    auto device = std::static_pointer_cast<oarlock::tcp::Device>(first_device(host, interface));
    auto network = std::make_shared<oarlock::Network>(device, rank, size, Milliseconds(patience_ms), *stop);
    *mesh = new Mesh{network, std::make_shared<oarlock::Group>(network)};
  });
}

void oarlock_gloo_close(Mesh* mesh) { delete mesh; }

bool oarlock_gloo_listen(Mesh* mesh, int peer, size_t mailboxes, size_t mailbox_bytes, Address* address,
                         Failure* failure) {
  return attempt(failure, [&] {
    const auto bytes = mesh->network->listen(peer, mailboxes, mailbox_bytes);
    if (bytes.size() > sizeof address->bytes) {
      throw std::length_error("Gloo's address is too long");
    }
    address->length = bytes.size();
    std::copy(bytes.begin(), bytes.end(), address->bytes);
  });
}

bool oarlock_gloo_connect(Mesh* mesh, int peer, const char* address, size_t bytes, uint64_t limit_ms,
                          Failure* failure) {
  return attempt(failure, [&] {
    mesh->network->connect(peer, std::vector<char>(address, address + bytes), Milliseconds(limit_ms));
  });
}

bool oarlock_gloo_post(Mesh* mesh, int peer, const char* address, size_t bytes, Failure* failure) {
  return attempt(failure, [&] { mesh->network->post(peer, address, bytes); });
}

bool oarlock_gloo_collect(Mesh* mesh, int peer, const char** mailbox, Failure* failure) {
  return attempt(failure, [&] { *mailbox = mesh->network->collect(peer); });
}

void oarlock_gloo_cancel(Mesh* mesh, int peer) noexcept { mesh->network->cancel(peer); }

bool oarlock_gloo_all_reduce(Mesh* mesh, void* address, size_t bytes, size_t element_bytes,
                             Fold fold, Failure* failure) {
  return attempt(failure, [&] {
    gloo::AllreduceOptions options(mesh->group);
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
    gloo::allreduce(options);
  });
}

bool oarlock_gloo_broadcast(Mesh* mesh, char* address, size_t bytes, int root, Failure* failure) {
  return attempt(failure, [&] {
    gloo::BroadcastOptions options(mesh->group);
    options.setOutput(address, bytes);
    options.setRoot(root);
    gloo::broadcast(options);
  });
}

// `sizes` has the bytes of each rank's part of the memory. This rank's part is in place.
bool oarlock_gloo_all_gather(Mesh* mesh, char* address, const size_t* sizes, Failure* failure) {
  return attempt(failure, [&] {
    gloo::AllgathervOptions options(mesh->group);
    options.setOutput(address, std::vector<size_t>(sizes, sizes + mesh->group->size));
    gloo::allgatherv(options);
  });
}

}  // extern "C"
