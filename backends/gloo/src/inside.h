// What Gloo's TCP transport offers only to its subclasses.
//
// Its own waits close every connection when they time out, miss a connection that breaks in the middle
// of a transfer, and lose a message whose sender has since closed. So the waits here are our own.

#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <chrono>
#include <limits>
#include <mutex>
#include <thread>

#include <gloo/transport/tcp/buffer.h>
#include <gloo/transport/tcp/pair.h>
#include <gloo/transport/tcp/unbound_buffer.h>

namespace oarlock {

namespace tcp = gloo::transport::tcp;
using Clock = std::chrono::steady_clock;

enum class Direction { kSend, kReceive };

template <typename Buffer>
struct InsideBuffer : Buffer {
  // Takes a finished transfer off the buffer's count. Gives up at the limit, or if Gloo reports an error.
  static bool take(Buffer& buffer, Direction direction, Clock::duration limit) {
    const bool sends = direction == Direction::kSend;
    auto& count = buffer.*(sends ? &InsideBuffer::sendCompletions_ : &InsideBuffer::recvCompletions_);
    auto& changed = buffer.*(sends ? &InsideBuffer::sendCv_ : &InsideBuffer::recvCv_);
    std::unique_lock lock(buffer.*&InsideBuffer::m_);
    if (limit > Clock::duration::zero()) {
      changed.wait_for(lock, limit, [&] { return count > 0 || buffer.*&InsideBuffer::ex_; });
    }
    if (count == 0) {
      return false;
    }
    count--;
    return true;
  }
};

// While another thread holds a pair to write, Gloo's thread spins. If the two share a core, that keeps the
// writer from finishing, for a whole time slice. This pair has it yield instead.
template <typename Handler>
class YieldingPair;

// The arguments differ between versions of Gloo.
template <typename... Arguments>
class YieldingPair<void (tcp::Pair::*)(Arguments...)> : public tcp::Pair {
 public:
  using tcp::Pair::Pair;

  void handleEvents(Arguments... arguments) override {
    if (m_.try_lock()) {
      m_.unlock();
      tcp::Pair::handleEvents(arguments...);
    } else {
      std::this_thread::yield();
    }
  }
};

class Connection : public YieldingPair<decltype(&tcp::Pair::handleEvents)> {
 public:
  Connection(tcp::Context* context, tcp::Device* device, int peer)
      : YieldingPair(context, device, peer, gloo::kNoTimeout) {
    // Gloo would fix the socket's buffer at the size of a message, and the kernel would no longer tune it.
    sendBufferSize_ = std::numeric_limits<size_t>::max();
  }

  // Within a host there is no network to spare, so a congestion control that paces, as BBR does, only waits.
  void stop_pacing_within_host() {
    std::lock_guard lock(m_);
    auto host = [](const tcp::Address& address) { return address.str().substr(0, address.str().rfind(':')); };
    if (state_ == CONNECTED && host(self_) == host(peer_)) {
      setsockopt(fd_, IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
    }
  }

  bool is_closed() {
    std::lock_guard lock(m_);
    return state_ == CLOSED;
  }

  // Tells the peer at once that nothing more will come. `release` may first wait 10 ms for Gloo's thread.
  void hang_up() {
    std::lock_guard lock(m_);
    if (state_ == CONNECTED) {
      shutdown(fd_, SHUT_RDWR);
    }
  }

  // Makes the pair let go of all memory. Unlike `close`, it lets the socket deliver what it has accepted.
  void release() { signalExceptionExternal("this rank has closed the connection"); }
};

}  // namespace oarlock
